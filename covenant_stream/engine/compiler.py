"""Generates the Python function that checks one record's fields.

No contract text goes into the source: names, bounds and patterns are bound by reference.
"""

import linecache
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

from covenant_stream.contract.model import Field, type_of
from covenant_stream.contract.rules.allowed import Allowed
from covenant_stream.contract.rules.base import Operand, Rule
from covenant_stream.contract.types import as_double
from covenant_stream.engine.places import Place, Reporter
from covenant_stream.engine.verdict import Violation

Branch = tuple[str, list[str]]


class Compiled(NamedTuple):
    check: Callable[[Any], list[Violation]]
    source: str
    places: dict[tuple[str | bool, ...], Place]
    """Of every field outside the objects of tagged unions, by `Place.steps`."""


def compile_fields(root: Field, place: Place) -> Compiled:
    generator = _Generator(first_order=1)
    generator.record_function(root, place)
    return generator.compiled()


def _compile_variant(variant: Field, place: Place, first_order: int) -> Callable[..., object]:
    generator = _Generator(first_order)
    generator.contents_function("check", variant, place)
    return generator.compiled().check


def _for_unlisted_tags(union: Field) -> list[Field]:
    """An object whose tag selects no entry is held to this one, which says what is wrong with the tag."""
    if union.select is None:
        return []
    tags = [variant.fields[union.select] for variant in union.one_of if variant.when]
    allowed = Allowed([value for variant in union.one_of for value in variant.when], type_of(tags[0]), {})
    tag = Field(
        tags[0].type,
        required=True,
        rules=(allowed,),
        sensitive=any(each.sensitive for each in (*tags, *union.one_of)),
    )
    return [Field("object", fields={union.select: tag})]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines] or ["    pass"]


def _if_chain(branches: list[Branch], otherwise: list[str]) -> list[str]:
    lines = []
    for number, (condition, body) in enumerate(branches):
        lines += [f"{'elif' if number else 'if'} {condition}:", *_indented(body)]
    return [*lines, "else:", *_indented(otherwise)] if otherwise else lines


class _Generator:
    """In the generated code `value` is under test, `found` collects violations, and `at` is a `Position`."""

    def __init__(self, first_order: int) -> None:
        self.lines: list[str] = []
        self.names: dict[str, Any] = {"ABSENT": object(), "Decimal": Decimal}
        self.places: dict[tuple[str | bool, ...], Place] = {}
        self._order = count(first_order)
        self._serial = count()

    def bind(self, thing: object) -> str:
        name = f"_{next(self._serial)}"
        self.names[name] = thing
        return name

    def compiled(self) -> Compiled:
        source = "\n".join(self.lines) + "\n"
        filename = f"<covenant contract {zlib.crc32(source.encode()):08x}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        exec(compile(source, filename, "exec"), self.names)
        return Compiled(self.names["check"], source, self.places)

    def contents_function(self, name: str, field: Field, place: Place) -> bool:
        """Says whether there is anything inside to check."""
        if body := self._contents(field, place):
            self.lines += [f"def {name}(found, outer, at):", *_indented(body), ""]
        return bool(body)

    def record_function(self, root: Field, place: Place) -> None:
        body = [
            "found = []",
            "at = None",
            "if type(outer) is not dict:",
            f"    {self.bind(place.about_record())}(found, outer, at)",
            "    return found",
            *self._object(root, place),
            *(
                ["value = outer", *self._rules(root, replace(place, order=next(self._order)), "at")]
                if root.rules
                else []
            ),
            "return found",
        ]
        self.lines += ["def check(outer):", *_indented(body), ""]

    def _report(self, reporter: Reporter, at: str) -> str:
        return f"{self.bind(reporter)}(found, value, {at})"

    def _object(self, field: Field, place: Place) -> list[str]:
        lines = [f"declared = {len(field.fields)}"] if field.strict else []
        for name, child in field.fields.items():
            child_place = self._enter(place.key(name), child)
            absent = ["declared -= 1"] if field.strict else []
            if child.required:
                missing = child_place.about_field("required_missing", "required field", "is missing")
                absent.append(self._report(missing, "at"))
            lines.append(f"value = outer.get({self.bind(name)}, ABSENT)")
            lines += self._value(child, child_place, "at", [("value is ABSENT", absent)])
        if field.strict:
            undeclared = replace(place, order=next(self._order)).about_undeclared(frozenset(field.fields))
            lines += ["if len(outer) != declared:", f"    {self.bind(undeclared)}(found, outer, at)"]
        return lines

    def _enter(self, place: Place, field: Field) -> Place:
        entered = place.of(field, next(self._order))
        self.places.setdefault(entered.steps, entered)
        return entered

    def _value(self, field: Field, place: Place, at: str, absent: list[Branch]) -> list[str]:
        null = place.about_field("null_not_allowed", "field", "is null, but not nullable")
        nothing = [*absent, ("value is None", [] if field.nullable else [self._report(null, at)])]
        if field.type == "any" and not field.one_of:
            return _if_chain(nothing, self._rules(field, place, at))
        variants = (*field.one_of, *_for_unlisted_tags(field)) or (field,)
        typed = [
            (self._guard(variant, field.select), self._typed(variant, place.of(variant, place.order), at))
            for variant in variants
        ]
        nouns = " or ".join(dict.fromkeys(type_of(variant).noun for variant in variants))
        mismatch = place.about_value("type_mismatch", f"is not {nouns}", hidden=field.holds_sensitive())
        lines = _if_chain(typed + nothing, [self._report(mismatch, at)])
        if field.one_of and field.rules:
            lines += [
                "if value is not None and value is not ABSENT:",
                *_indented(self._rules(field, place, at)),
            ]
        return lines

    def _guard(self, variant: Field, tag: str | None) -> str:
        if variant.when:
            tagged, tag_class = f"value.get({self.bind(tag)})", type(variant.when[0]).__name__
            listed = self.bind(set(variant.when))
            return f"type(value) is dict and type({tagged}) is {tag_class} and {tagged} in {listed}"
        kind = type_of(variant)
        test = " or ".join(f"type(value) is {cls.__name__}" for cls in kind.classes)
        return f"({test}) and {self.bind(kind.accepts)}(value)" if kind.accepts else test

    def _typed(self, field: Field, place: Place, at: str) -> list[str]:
        """Checks a value that has the field's type."""
        lines = self._rules(field, place, at)
        if field.when:
            # A union can have thousands of fields, so each of its objects is compiled when first met.
            first = next(self._order)
            self._order = count(first + 2 * field.size)
            check = self.bind(cache(partial(_compile_variant, field, place, first)))
            lines.append(f"{check}()(found, value, {at})")
        elif self.contents_function(name := f"inside_{next(self._serial)}", field, place):
            lines.append(f"{name}(found, value, {at})")
        return lines

    def _rules(self, field: Field, place: Place, at: str) -> list[str]:
        view = type_of(field).view
        operand = Operand("value", "viewed" if view else "value", self.bind)
        conditions = [rule.condition(operand) for rule in field.rules]
        lines = []
        if any("viewed" in condition for condition in conditions):
            # Nearly every float is its own view, which is not worth a call.
            shortcut = "value if type(value) is not Decimal else " if view is as_double else ""
            lines.append(f"viewed = {shortcut}{self.bind(view)}(value)")
        for rule, condition in zip(field.rules, conditions, strict=True):
            if type(rule).faults is Rule.faults:
                reporter = place.about_value(rule.key, rule.complaint())
            else:
                reporter = place.about_parts(rule, field.holds_sensitive())
            lines += [f"if not {condition}:", f"    {self._report(reporter, at)}"]
        return lines

    def _contents(self, field: Field, place: Place) -> list[str]:
        if field.type == "object":
            return self._object(field, place)
        if field.items:
            loop, element, inner = "enumerate(outer)", field.items, place.item()
        elif field.values:
            loop, element, inner = "outer.items()", field.values, place.entry()
        else:
            return []
        body = self._value(element, self._enter(inner, element), "(at, step)", [])
        return [f"for step, value in {loop}:", *_indented(body)]
