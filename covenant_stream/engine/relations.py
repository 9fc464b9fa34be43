"""The relate stage: rules that compare a record's fields with each other, or with the time of its arrival."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from covenant_stream.contract.durations import format_duration
from covenant_stream.contract.model import BLOCK, Check, Model
from covenant_stream.contract.types import FIELD_TYPES
from covenant_stream.contract.values import epoch_ms
from covenant_stream.contract.wording import as_json, printable, shortened
from covenant_stream.engine.fast.moments import maybe_late
from covenant_stream.engine.judgement import Part
from covenant_stream.engine.natives import holds_opaque
from covenant_stream.engine.payload_rows import JsonRows
from covenant_stream.engine.record_check import RecordCheck
from covenant_stream.engine.rows import values_at
from covenant_stream.engine.verdict import Violation

_AFTER_ALL_ELSE = 1 << 31


class Relations:
    """Asks the rows for just the fields that these rules read, so an accelerator can still clear the rest."""

    def __init__(self, model: Model, record_check: RecordCheck, lateness: bool, fast_path: bool) -> None:
        self._places = record_check.places
        self._late_after_ms = model.sla.late_data_window_ms if lateness else None
        self._event_keys = tuple(name for name, _ in model.root.locate(model.event_time or "") or ())
        self._lateness, self._fast_path = lateness, fast_path
        self._checks, self._screens = {}, {}
        if model.checks:
            from covenant_stream.contract.expressions import Expression
            from covenant_stream.engine.fast.checks.compiler import compile_check
            from covenant_stream.engine.fast.checks.syntax import UnsupportedError

            self._checks = {
                check: Expression(check.expr, model.root, model.outer_root) for check in model.checks
            }
            for check, expression in self._checks.items() if fast_path else ():
                with suppress(UnsupportedError):
                    self._screens[check] = compile_check(expression, model)
        self.reads_key_or_headers = any(each.uses - {"now"} for each in self._checks.values())

    def relate(self, part: Part) -> None:
        rows = part.rows
        for index, names in rows.decoded.withheld.items():
            part.skipped += [
                (index, self._places[name,].label, "value") for name in names if (name,) in self._places
            ]
        if self._late_after_ms is None and not self._checks:
            return
        arrivals = rows.origins.arrivals() or [rows.origins.now_ms] * rows.count
        irregular = {*part.violations, *rows.decoded.withheld, *rows.decoded.unjudged}
        if self._late_after_ms is not None:
            self._find_late(part, arrivals, self._late_after_ms)
        at_hand = {"key": rows.keys is not None, "headers": rows.headers is not None, "now": self._lateness}
        for check, expression in self._checks.items():
            if lacking := sorted(name for name in expression.uses if not at_hand[name]):
                needs = " and ".join(f"`{name}`" for name in lacking)
                part.unjudged.add(f"check {as_json(check.name)} was not judged, as this input has no {needs}")
            else:
                self._run_check(part, check, arrivals, irregular)

    def _find_late(self, part: Part, arrivals: Sequence[int], limit_ms: int) -> None:
        rows, keys, takes = part.rows, self._event_keys, FIELD_TYPES["timestamp"].takes
        complaint = f"is more than {format_duration(limit_ms)} behind the record's arrival"
        report = self._places[keys].about_value("late_data_window", complaint)
        values = values_at(rows.project(keys[:1]), keys)
        for index in maybe_late(values, arrivals, limit_ms) if self._fast_path else range(rows.count):
            if takes(value := values[index]) and arrivals[index] - epoch_ms(value) > limit_ms:
                found: list[Violation] = []
                report(found, value, None)
                part.add(index, found[0])

    def _run_check(self, part: Part, check: Check, arrivals: Sequence[int], irregular: set[int]) -> None:
        """The `irregular` rows may hold values of other types than their fields declare."""
        rows, expression, root = part.rows, self._checks[check], self._places[()]
        blocks = root.blocks if check.on_violation is None else check.on_violation == BLOCK
        outer = part.outer.project(None) if part.outer else [None] * rows.count
        records = rows.project(expression.reads)
        doubtful: Iterable[int] = range(rows.count)
        if screen := self._screens.get(check):
            if not isinstance(rows, JsonRows):
                irregular = irregular | _with_opaque(records, expression.reads) | _with_opaque(outer, None)
            regular = [index for index in doubtful if index not in irregular] if irregular else doubtful
            doubtful = sorted(irregular.union(screen(regular, records, outer, arrivals)))
        for index in doubtful:
            record = records[index]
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


def _with_opaque(records: list[Any], names: Collection[str] | None) -> set[int]:
    """The records in which these fields hold something that CEL has no value for."""
    columns = [records] if names is None else [values_at(records, [name]) for name in names]
    return {
        index for column in columns for index, value in enumerate(column) if value and holds_opaque(value)
    }
