"""The relate stage: rules that compare a record's fields with each other, or with the time of its arrival."""

from covenant_stream.contract.durations import format_duration
from covenant_stream.contract.model import BLOCK, Check, Model
from covenant_stream.contract.types import FIELD_TYPES
from covenant_stream.contract.values import epoch_ms
from covenant_stream.contract.wording import as_json, printable, shortened
from covenant_stream.engine.judgement import Part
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
        self._lateness = lateness
        self._checks = {}
        if model.checks:
            from covenant_stream.contract.expressions import Expression

            self._checks = {
                check: Expression(check.expr, model.root, model.outer_root) for check in model.checks
            }
        self.reads_key_or_headers = any(each.uses - {"now"} for each in self._checks.values())

    def relate(self, part: Part) -> None:
        rows = part.rows
        for index, names in rows.decoded.withheld.items():
            part.skipped += [
                (index, self._places[name,].label, "value") for name in names if (name,) in self._places
            ]
        if self._late_after_ms is not None:
            self._find_late(part, self._late_after_ms)
        at_hand = {"key": rows.keys is not None, "headers": rows.headers is not None, "now": self._lateness}
        for check, expression in self._checks.items():
            if lacking := sorted(name for name in expression.uses if not at_hand[name]):
                needs = " and ".join(f"`{name}`" for name in lacking)
                part.unjudged.add(f"check {as_json(check.name)} was not judged, as this input has no {needs}")
            else:
                self._run_check(part, check)

    def _find_late(self, part: Part, limit_ms: int) -> None:
        rows, keys, takes = part.rows, self._event_keys, FIELD_TYPES["timestamp"].takes
        complaint = f"is more than {format_duration(limit_ms)} behind the record's arrival"
        report = self._places[keys].about_value("late_data_window", complaint)
        arrivals = rows.origins.arrivals() or [rows.origins.now_ms] * rows.count
        for index, value in enumerate(values_at(rows.project(keys[:1]), keys)):
            if takes(value) and arrivals[index] - epoch_ms(value) > limit_ms:
                found: list[Violation] = []
                report(found, value, None)
                part.add(index, found[0])

    def _run_check(self, part: Part, check: Check) -> None:
        rows, expression, root = part.rows, self._checks[check], self._places[()]
        blocks = root.blocks if check.on_violation is None else check.on_violation == BLOCK
        outer = part.outer.project(None) if part.outer else [None] * rows.count
        arrivals = rows.origins.arrivals() or [rows.origins.now_ms] * rows.count
        for index, record in enumerate(rows.project(expression.reads)):
            if (withheld := rows.decoded.withheld.get(index)) and expression.reads_any(withheld):
                part.skipped.append((index, check.name, "check"))
            elif (
                type(record) is dict
                and (result := expression.evaluate(record, outer[index], arrivals[index])) is not True
            ):
                message = f"check {as_json(check.name)} " + (
                    "failed" if result is False else "could not be evaluated"
                )
                if result is False and check.message:
                    message += f": {printable(check.message)}"
                elif result and not root.conceals:
                    message += f": {shortened(result)}"
                part.add(
                    index, Violation(check.name, "check", message, None, check.name, blocks, _AFTER_ALL_ELSE)
                )
