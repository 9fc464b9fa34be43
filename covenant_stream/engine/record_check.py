"""Everything that can be said of one parsed record without remembering others."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from covenant_stream.contract.durations import format_duration
from covenant_stream.contract.kinds import KINDS
from covenant_stream.contract.model import BLOCK, Model, Policy
from covenant_stream.contract.values import epoch_ms
from covenant_stream.contract.wording import as_json, shortened
from covenant_stream.engine.compiler import compile_fields
from covenant_stream.engine.places import Place
from covenant_stream.engine.unique_keys import unique_keys, value_at
from covenant_stream.engine.verdict import Violation

_LAST = 1 << 31


class RecordCheck:
    check: Callable[[Any], list[Violation]]
    """The violations of a JSON value (see `natives`), in the contract's order. Uniqueness is not included."""

    def __init__(self, model: Model, policy: Policy) -> None:
        root = model.root
        self._model = model
        self._place = Place(blocks=policy.on_violation == BLOCK, conceals=root.holds_sensitive())
        self._check_fields, self.source, places = compile_fields(root, self._place)
        self._places = places
        self.unique_keys = unique_keys(model, places | {(): self._place})
        self.needs_digits = any(
            field.type == "decimal" or field.whole_floats or any(rule.needs_digits for rule in field.rules)
            for _, field in root.walk()
        )
        self._expressions = {}
        if model.checks:
            from covenant_stream.contract.expressions import Expression

            self._expressions = {check.name: Expression(check.expr, root) for check in model.checks}
        self.check = self._check_all if model.checks else self._check_fields
        self._event_keys = tuple(name for name, _ in root.locate(model.event_time or "") or ())
        self._report_late = None
        if (window := model.sla.late_data_window_ms) is not None:
            complaint = f"is more than {format_duration(window)} behind the record's arrival"
            self._report_late = places[self._event_keys].about_value("late_data_window", complaint)

    def unreadable(self, reason: str) -> list[Violation]:
        return [Violation("", "record_not_object", reason, blocks=self._place.blocks)]

    def event_time_ms(self, record: Any) -> int | None:
        """None if the model names no event time, or the record has no valid one."""
        value = value_at(record, self._event_keys)
        return epoch_ms(value) if KINDS["timestamp"].takes(value) else None

    def lateness(self, record: Any, arrival_ms: int) -> list[Violation]:
        found: list[Violation] = []
        happened, window = self.event_time_ms(record), self._model.sla.late_data_window_ms
        if self._report_late and window and happened is not None and arrival_ms - happened > window:
            self._report_late(found, value_at(record, self._event_keys), None)
        return found

    def despite(self, violations: list[Violation], withheld: Collection[str]) -> list[Violation]:
        """Without those that only stem from top-level fields which the source left out."""

        def excused(violation: Violation) -> bool:
            if violation.rule == "check":
                return self._reads_any(violation.field, withheld)
            return violation.rule == "required_missing" and violation.field in withheld

        return [violation for violation in violations if not excused(violation)]

    def skipped(self, withheld: Iterable[Collection[str]]) -> Counter[tuple[str, str]]:
        """Counts what could not be judged, by label and rule, given the fields left out of each record."""
        return Counter(check for names in withheld for check in self._needing(names))

    def _needing(self, names: Collection[str]) -> Iterator[tuple[str, str]]:
        yield from ((self._places[name,].label, "value") for name in names if (name,) in self._places)
        yield from ((check, "check") for check in self._expressions if self._reads_any(check, names))
        for key in self.unique_keys:
            if any(part.keys[0] in names for part in key.parts):
                yield key.label, key.rule

    def _reads_any(self, check: str, names: Collection[str]) -> bool:
        if (reads := self._expressions[check].reads) is not None:
            return not reads.isdisjoint(names)
        # It takes the record as a whole, as in `this["body"]`, so its words are the only guide.
        expr = next(each.expr for each in self._model.checks if each.name == check)
        return any(re.search(rf"""[.'"]{re.escape(name)}(?!\w)""", expr) for name in names)

    def _check_all(self, record: Any) -> list[Violation]:
        found = self._check_fields(record)
        if type(record) is not dict:
            return found
        for name, expression in self._expressions.items():
            result = expression.evaluate(record)
            if result is True:
                continue
            message = f"check {as_json(name)} " + ("failed" if result is False else "could not be evaluated")
            if result and not self._place.conceals:
                message += f": {shortened(result)}"
            found.append(Violation(name, "check", message, None, name, self._place.blocks, _LAST))
        return found
