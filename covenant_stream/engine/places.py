"""A place in a record, and the violations that can be reported there."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from json.encoder import encode_basestring as quote
from typing import Any

from covenant_stream.contract.model import BLOCK, Field, join_path
from covenant_stream.contract.rules.base import Rule
from covenant_stream.contract.wording import VALUE_LIMIT, as_json, quoted, shortened
from covenant_stream.engine.reading import Unreadable
from covenant_stream.engine.verdict import UNDECLARED, Violation

LISTED_PER_RECORD = 1000
"""Past this, further violations of a record are counted by field and rule, not listed one by one."""

Position = tuple[Any, ...] | None
"""The array indexes and map keys that lead to a value, linked as `(outer, innermost)`."""
Reporter = Callable[[list[Violation], Any, Position], None]


@dataclass(frozen=True)
class Place:
    blocks: bool
    conceals: bool
    """The model has a sensitive field somewhere, so no whole object or array may be shown."""
    label: str = ""
    steps: tuple[str | bool, ...] = ()
    """A key's name; or, for an index or a map's key, whether it may be shown."""
    sensitive: bool = False
    order: int = 0
    tolerated: frozenset[tuple[str | None, str]] = frozenset()
    """See `Model.tolerated`."""

    def stops(self, rule: str) -> bool:
        """Whether a record that breaks this rule here is blocked."""
        return self.blocks and self.tolerated.isdisjoint([(self.label, rule), (None, rule)])

    def of(self, field: Field, order: int) -> Place:
        """This place under the field's own settings, which also hold for all below it."""
        blocks = self.blocks if field.on_violation is None else field.on_violation == BLOCK
        return replace(self, blocks=blocks, sensitive=self.sensitive or field.sensitive, order=order)

    def key(self, name: str) -> Place:
        return replace(self, label=join_path(self.label, name), steps=(*self.steps, name))

    def item(self) -> Place:
        return replace(self, label=f"{self.label}[]", steps=(*self.steps, True))

    def entry(self) -> Place:
        return replace(self, label=join_path(self.label, "*"), steps=(*self.steps, not self.sensitive))

    def path(self, position: Position) -> str:
        if position is None:
            return self.label
        innermost_first = []
        while position is not None:
            position, step = position
            innermost_first.append(step)
        path = ""
        for step in self.steps:
            if isinstance(step, str):
                path = join_path(path, step)
            elif type(found := innermost_first.pop()) is int:
                path += f"[{found}]"
            else:
                path = join_path(path, shortened(found) if step else "*")
        return path

    def show(self, value: Any) -> str | None:
        if self.sensitive or (self.conceals and type(value) in (dict, list)):
            return None
        return shortened(value if type(value) is str else as_json(value))

    def about_value(self, rule: str, complaint: str, hidden: bool = False) -> Reporter:
        """Reports `field "a" value 5 <complaint>`."""
        label, blocks, order = self.label, self.stops(rule), self.order
        subject = f"field {as_json(label)} value"
        hidden = hidden or self.sensitive

        def report(found: list[Violation], value: Any, position: Position) -> None:
            if len(found) > LISTED_PER_RECORD and _counted(found, label, rule):
                return
            path, start = label, subject
            if position is not None:
                path = self.path(position)
                start = f"field {as_json(path)} value"
            shown: str | None
            if type(value) is str and not hidden:
                shown = value if len(value) <= VALUE_LIMIT else shortened(value)
                spoken = quote(shown)
            else:
                shown = None if hidden else self.show(value)
                spoken = shown or "(hidden)"
            found.append(Violation(path, rule, f"{start} {spoken} {complaint}", shown, label, blocks, order))

        return report

    def about_parts(self, rule: Rule, hidden: bool) -> Reporter:
        """Reports each of `Rule.faults` at its own path. `hidden` says that some part is sensitive."""
        blocks = self.stops(rule.key)

        def report(found: list[Violation], value: Any, position: Position) -> None:
            for steps, complaint in rule.faults(value):
                if len(found) > LISTED_PER_RECORD and _counted(found, self.label, rule.key):
                    continue
                path, part = self.path(position), value
                for step in steps:
                    name = "*" if hidden or self.sensitive else shortened(str(step))
                    path, part = f"{path}[{step}]" if type(step) is int else join_path(path, name), part[step]
                shown = None if hidden else self.show(part)
                spoken = "(hidden)" if shown is None else quote(shown) if type(part) is str else shown
                message = (
                    f"field {as_json(path)} value {spoken} {complaint}" if path else f"the record {complaint}"
                )
                found.append(Violation(path, rule.key, message, shown, self.label, blocks, self.order))

        return report

    def about_field(self, rule: str, before: str, after: str) -> Reporter:
        """Reports `<before> "a" <after>`."""

        def report(found: list[Violation], _value: Any, position: Position) -> None:
            if len(found) > LISTED_PER_RECORD and _counted(found, self.label, rule):
                return
            path = self.path(position)
            message = f"{before} {as_json(path)} {after}"
            found.append(Violation(path, rule, message, None, self.label, self.blocks, self.order))

        return report

    def about_undeclared(self, declared: Collection[str]) -> Reporter:
        """Reports each key of an object that is not declared."""
        rule = "unexpected_field"
        reason = f"is not declared in the contract (strict {'object' if self.label else 'model'})"

        def report(found: list[Violation], entries: Any, position: Position) -> None:
            parent = self.path(position)
            for key in entries:
                if key in declared or (len(found) > LISTED_PER_RECORD and _counted(found, UNDECLARED, rule)):
                    continue
                path = join_path(parent, "*" if self.sensitive else shortened(key))
                message = f"field {as_json(path)} {reason}"
                found.append(Violation(path, rule, message, None, UNDECLARED, self.blocks, self.order))

        return report

    def about_record(self) -> Reporter:
        """Reports a record that is unreadable, or is valid JSON but no object."""

        def report(found: list[Violation], value: Any, _position: Position) -> None:
            if type(value) is Unreadable:
                blocks = self.blocks or value.always_blocks
                found.append(Violation("", "record_not_object", value.reason, blocks=blocks))
                return
            shown = None if self.conceals or value is None else self.show(value)
            message = "the record is not a JSON object" + ("" if self.conceals else f": {quoted(value)}")
            found.append(Violation("", "record_not_object", message, shown, blocks=self.blocks))

        return report


def _counted(found: list[Violation], label: str, rule: str) -> bool:
    for violation in found[LISTED_PER_RECORD:]:
        if violation.label == label and violation.rule == rule:
            violation.count += 1
            return True
    return False
