"""The relate stage: rules that compare a record's fields with each other, or with the time of its arrival."""

from covenant_stream.contract.durations import format_duration
from covenant_stream.contract.model import Model
from covenant_stream.contract.types import FIELD_TYPES
from covenant_stream.contract.values import epoch_ms
from covenant_stream.contract.wording import as_json, shortened
from covenant_stream.engine.judgement import Judgement
from covenant_stream.engine.record_check import RecordCheck
from covenant_stream.engine.rows import values_at
from covenant_stream.engine.verdict import Violation

_AFTER_ALL_ELSE = 1 << 31


class Relations:
    """Asks the rows for just the fields that these rules read, so an accelerator can still clear the rest."""

    def __init__(self, model: Model, record_check: RecordCheck, lateness: bool) -> None:
        self._places = record_check.places
        self._late_after_ms = model.sla.late_data_window_ms if lateness else None
        self._event_keys = tuple(name for name, _ in model.root.locate(model.event_time or "") or ())
        self._checks = {}
        if model.checks:
            from covenant_stream.contract.expressions import Expression

            self._checks = {check.name: Expression(check.expr, model.root) for check in model.checks}

    def relate(self, judgement: Judgement) -> None:
        for names in judgement.rows.decoded.withheld.values():
            declared = [self._places[name,] for name in names if (name,) in self._places]
            judgement.skipped.update((place.label, "value") for place in declared)
        if self._late_after_ms is not None:
            self._find_late(judgement, self._late_after_ms)
        for name in self._checks:
            self._run_check(judgement, name)

    def _find_late(self, judgement: Judgement, limit_ms: int) -> None:
        rows, keys, takes = judgement.rows, self._event_keys, FIELD_TYPES["timestamp"].takes
        complaint = f"is more than {format_duration(limit_ms)} behind the record's arrival"
        report = self._places[keys].about_value("late_data_window", complaint)
        arrivals = rows.origins.arrivals() or [rows.origins.now_ms] * rows.count
        for index, value in enumerate(values_at(rows.project(keys[:1]), keys)):
            if takes(value) and arrivals[index] - epoch_ms(value) > limit_ms:
                found: list[Violation] = []
                report(found, value, None)
                judgement.add(index, found[0])

    def _run_check(self, judgement: Judgement, name: str) -> None:
        expression, root = self._checks[name], self._places[()]
        for index, record in enumerate(judgement.rows.project(expression.reads)):
            if (withheld := judgement.rows.decoded.withheld.get(index, ())) and expression.reads_any(
                withheld
            ):
                judgement.skipped[name, "check"] += 1
            elif type(record) is dict and (result := expression.evaluate(record)) is not True:
                message = f"check {as_json(name)} " + (
                    "failed" if result is False else "could not be evaluated"
                )
                if result and not root.conceals:
                    message += f": {shortened(result)}"
                judgement.add(
                    index, Violation(name, "check", message, None, name, root.blocks, _AFTER_ALL_ELSE)
                )
