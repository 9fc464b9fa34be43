"""Makes values for fields: ones that keep a field's rules, and ones that break just one."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from random import Random
from typing import Any

from covenant_stream.contract.formats import FORMATS
from covenant_stream.contract.model import Field
from covenant_stream.contract.rules.base import Rule
from covenant_stream.contract.rules.facets import Facet
from covenant_stream.contract.rules.format import Format
from covenant_stream.contract.rules.unique_items import UniqueItems
from covenant_stream.contract.types import SCALAR
from covenant_stream.engine.compiler import compile_fields
from covenant_stream.engine.places import Place
from covenant_stream.engine.verdict import Violation
from covenant_stream.sampling.scalars import guess, opposite, size_range
from covenant_stream.sampling.texts import formatted, word

_TRIES = 40
_ROOM = 30_000
"""How many values one record may try, so that no contract makes the search run on."""
_FULL_DEPTH = 6
"""Below this, only what is required is made."""


class ValueMaker:
    def __init__(self, chance: Random) -> None:
        self._chance = chance
        self.now_ms = 0
        self._room = _ROOM
        self._checks: dict[int, tuple[Field, Callable[[Any], list[Violation]]]] = {}
        self._known: dict[int, list[Any]] = {}
        self._hard: set[int] = set()
        self._varied: set[int] = set()

    def vary(self, fields: Iterable[Field]) -> None:
        """These are parts of unique keys, so their values should seldom repeat."""
        self._varied.update(map(id, fields))

    def learn(self, field: Field, value: Any) -> None:
        """Remembers an example's values, for the fields where guessing fails."""
        self._known.setdefault(id(field), []).append(value)
        if variant := field.variant_for(value):
            self.learn(variant, value)
        for _, child, inner in parts_of(field, value):
            self.learn(child, inner)

    def record(self, fields: Field) -> dict[str, Any]:
        self._room = _ROOM
        return self._object(fields, 0)

    def broken_rules(self, field: Field, value: Any) -> list[str]:
        """Of the field's own type and rules, leaving aside the fields inside it."""
        if id(field) not in self._checks:
            own = replace(field, fields={}, strict=False, items=None, values=None, one_of=(), select=None)
            compiled = compile_fields(Field("object", fields={"v": own}), Place(blocks=True, conceals=False))
            self._checks[id(field)] = field, compiled.check
        return [violation.rule for violation in self._checks[id(field)][1]({"v": value})]

    def breaking(self, field: Field, rule: Rule, value: Any) -> Any:
        """A value that breaks this rule and none of the field's others, or None. `value` keeps them all."""
        self._room = _ROOM
        others = [each for each in field.rules if each is not rule]
        for _ in range(_TRIES):
            if isinstance(rule, UniqueItems):
                candidate = value[:1] + (value[:-1] or value)
            elif isinstance(rule, Format) and self._chance.random() < 0.5:
                candidate = FORMATS[rule.term].invalid
            else:
                candidate = self._guess(field, others, opposite(rule.facet()), 1)
            if type(candidate) is str and self._chance.random() < 0.2:
                candidate = f"?{candidate[1:]}"
            if self.broken_rules(field, candidate) == [rule.key]:
                return candidate
        return None

    def _value(self, field: Field, depth: int) -> tuple[Any, bool]:
        """The best value that was found, and whether it keeps the field's own rules."""
        for _ in range(2 if id(field) in self._hard or self._room < 0 else _TRIES):
            value = self._guess(field, field.rules, [], depth)
            if not field.rules or not self.broken_rules(field, value):
                self._hard.discard(id(field))
                return value, True
        self._hard.add(id(field))
        if known := self._known.get(id(field)):
            return deepcopy(self._chance.choice(known)), True
        return (None, True) if field.nullable else (value, False)

    def _guess(self, field: Field, rules: Iterable[Rule], more: list[Facet], depth: int) -> Any:
        chance = self._chance
        self._room -= 1
        facets = more + [facet for rule in rules if (facet := rule.facet())]
        if field.type in SCALAR:
            form = next((rule.term for rule in rules if isinstance(rule, Format)), None)
            if form and (len(facets) == 1 or chance.random() < 0.5):
                is_timestamp = form == "rfc3339_timestamp"
                return (
                    guess(chance, "timestamp", [], self.now_ms, False)
                    if is_timestamp
                    else formatted(chance, form)
                )
            return guess(chance, field.type, facets, self.now_ms, id(field) in self._varied)
        if field.one_of:
            for variant in chance.sample(field.one_of, len(field.one_of)):
                value, fits = self._value(variant, depth)
                if fits:
                    break
            return value
        if field.type == "object":
            return self._object(field, depth + 1)
        if field.type == "any":
            others = [chance.randrange(1000), True, {}, [], {word(chance): 1}, [1]] if field.rules else []
            return chance.choice([word(chance), *others])
        least, most = size_range(facets)
        count = max(least, chance.randint(0, 3) if depth < _FULL_DEPTH else 0)
        count = count if most is None else min(count, most)
        element = field.items or field.values or _ANY_WORD
        elements: list[Any] = []
        while len(elements) < count <= self._room + len(elements):
            elements.append(self._value(element, depth + 1)[0])
        return elements if field.type == "array" else {word(chance): each for each in elements}

    def _object(self, field: Field, depth: int) -> dict[str, Any]:
        chance, entries = self._chance, {}
        for name, child in field.fields.items():
            if child.required or (depth < _FULL_DEPTH and chance.random() < 0.8):
                value, fits = (
                    (None, True) if child.nullable and chance.random() < 0.1 else self._value(child, depth)
                )
                if fits or child.required:
                    entries[name] = value
        if field.rules and not field.strict and chance.random() < 0.3:
            entries[word(chance)] = word(chance)
        return entries


_ANY_WORD = Field("string")


def parts_of(field: Field, value: Any) -> list[tuple[str | int, Field, Any]]:
    """The declared values directly inside a value, each with its key or index and its field."""
    if type(value) is list and field.items:
        return [(index, field.items, each) for index, each in enumerate(value)]
    if type(value) is not dict:
        return []
    return [
        (key, child, each) for key, each in value.items() if (child := field.fields.get(key, field.values))
    ]
