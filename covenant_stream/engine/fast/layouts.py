"""Learns how producers lay records out, and writes the expression for clean records laid out that way.

What is learnt only decides which clean records get proved. Every expression that can come out of it
matches clean records alone.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, Protocol

import orjson

from covenant_stream.contract.integer_patterns import either
from covenant_stream.contract.model import Field, type_of
from covenant_stream.contract.rules.facets import Size
from covenant_stream.engine.fast import grammar
from covenant_stream.engine.fast.grammar import COLON, COMMA, listed
from covenant_stream.engine.fast.scalars import Seen, counted_span, scalar_layers

_MOST_ORDERS = 32
_MOST_UNDECLARED_DEPTH = 4
_MOST_COUNTED_ITEMS = 16
_MOST_EXPRESSION_BYTES = 400_000


class LayoutTooLargeError(Exception):
    """The expression would cost more than it could save."""


class Layout(Protocol):
    @property
    def layers(self) -> int:
        """RE2 cannot intersect, so a value with several rules takes several passes."""

    def learn(self, value: Any) -> bool:
        """Make room for a clean value, and say whether that changed anything."""

    def expression(self, layer: int) -> str | None: ...


def _affordable(expression: str | None) -> str | None:
    if expression and len(expression) > _MOST_EXPRESSION_BYTES:
        raise LayoutTooLargeError
    return expression


def layout_of(field: Field) -> Layout:
    if field.type == "any" and not (field.one_of or field.rules):
        return _Anything(field.nullable)
    return _Variants(field)


def _typed_layout(field: Field) -> Layout:
    if field.type == "object":
        return Object(field)
    return _Collection(field) if field.type in ("array", "map") else _Scalar(field)


class _Variants:
    """A field: null where that is allowed, or one of its types."""

    def __init__(self, field: Field) -> None:
        self._nullable = field.nullable
        self._field = field
        self._layouts = {id(variant): _typed_layout(variant) for variant in field.one_of or (field,)}

    @property
    def layers(self) -> int:
        return max(layout.layers for layout in self._layouts.values())

    def learn(self, value: Any) -> bool:
        variant = self._field.variant_for(value) if self._field.one_of else self._field
        fits = variant is not None and type(value) in type_of(variant).classes
        return fits and self._layouts[id(variant)].learn(value)

    def expression(self, layer: int) -> str | None:
        """The objects of a tagged union each allow their own tags, so all layers match the same one."""
        if self._field.type == "any" and self._field.rules:
            return None
        typed = [layout.expression(layer) for layout in self._layouts.values()]
        return _affordable(either([*typed, "null" if self._nullable else None]))


class _Scalar:
    def __init__(self, field: Field) -> None:
        self._field = field
        self._is_counted = any(isinstance(rule.facet(), Size) for rule in field.rules)
        self._seen: Seen | None = None
        self._expressions: list[str | None] = [None]

    @property
    def layers(self) -> int:
        return len(self._expressions)

    def learn(self, value: Any) -> bool:
        before, seen = self._seen, self._seen or Seen()
        self._seen = seen.including(value) if self._is_counted else seen
        if self._seen != before:
            self._expressions = scalar_layers(self._field, self._seen)
        return self._seen != before

    def expression(self, layer: int) -> str | None:
        return self._expressions[min(layer, self.layers - 1)]


class _Anything:
    """Any JSON, nested as it has been seen to be."""

    layers = 1

    def __init__(self, nullable: bool = True, depth: int = 0) -> None:
        self._nullable = nullable
        self._depth = depth
        self._inside: dict[type, _Anything] = {}

    def learn(self, value: Any) -> bool:
        kind = type(value)
        if kind not in (dict, list) or self._depth == _MOST_UNDECLARED_DEPTH:
            return False
        new = kind not in self._inside
        inside = self._inside.setdefault(kind, _Anything(depth=self._depth + 1))
        return _learn_each(inside, value) or new

    def expression(self, layer: int) -> str | None:
        nested = [_container(kind, inside.expression(layer)) for kind, inside in self._inside.items()]
        return either([grammar.SCALAR, "null" if self._nullable else None, *nested])


def _learn_each(layout: Layout, container: Any) -> bool:
    elements = list(container.values()) if type(container) is dict else container
    return sum(map(layout.learn, elements[:64])) > 0


def _container(kind: type, element: str | None, least: int = 0, most: int | None = None) -> str | None:
    if kind is list:
        return listed(r"\[", element, r"\]", least, most)
    return listed(r"\{", element and f"{grammar.STRING}{COLON}{element}", r"\}")


def countable_span(field: Field) -> Size | None:
    """The sizes at which an array or a map is sure to keep its own rules."""
    facets = [rule.facet() for rule in field.rules]
    sizes = [facet for facet in facets if isinstance(facet, Size)]
    countable = len(sizes) == len(facets) and (field.type == "array" or not sizes)
    return counted_span(sizes, _MOST_COUNTED_ITEMS) if countable else None


class _Collection:
    """An array or a map."""

    def __init__(self, field: Field) -> None:
        element = field.items or field.values
        self._kind = list if field.type == "array" else dict
        self._element = layout_of(element) if element else _Anything()
        self._span = countable_span(field)

    @property
    def layers(self) -> int:
        return self._element.layers

    def learn(self, value: Any) -> bool:
        return _learn_each(self._element, value)

    def expression(self, layer: int) -> str | None:
        return self._span and _container(self._kind, self._element.expression(layer), *self._span)


class Object:
    """Each required key once, in an order that has been seen, with other members in the gaps between them.

    A member in a gap may repeat. That is harmless: every occurrence must be valid, so the last one is.
    """

    def __init__(self, field: Field) -> None:
        self._field = field
        self._members = {name: layout_of(child) for name, child in field.fields.items()}
        self._required = {name for name, child in field.fields.items() if child.required}
        self._undeclared = _Anything()
        self._orders: dict[tuple[str, ...], list[dict[str | None, None]]] = {}
        """For each order of the required keys, the members of each gap. None is an undeclared key."""

    @property
    def layers(self) -> int:
        return max((member.layers for member in self._members.values()), default=1)

    def learn(self, value: Any) -> bool:
        order = tuple(key for key in value if key in self._required)
        changed = order not in self._orders
        if len(order) != len(self._required) or (changed and len(self._orders) == _MOST_ORDERS):
            return False
        gaps = iter(self._orders.setdefault(order, [{} for _ in range(len(order) + 1)]))
        gap = next(gaps)
        for key, item in value.items():
            changed |= self._members.get(key, self._undeclared).learn(item)
            if key in self._required:
                gap = next(gaps)
            elif (member := key if key in self._members else None) not in gap:
                gap[member] = None
                changed = True
        return changed

    @cached_property
    def _other_key(self) -> str:
        return grammar.other_key(self._members)

    def expression(self, layer: int) -> str | None:
        if self._field.rules:
            return None
        members: dict[str | None, str | None] = {None: None}
        for name, layout in self._members.items():
            value = layout.expression(layer)
            members[name] = value and f"{grammar.literal(orjson.dumps(name))}{COLON}{value}"
        if not self._field.strict and any(None in gap for gaps in self._orders.values() for gap in gaps):
            members[None] = f"{self._other_key}{COLON}{self._undeclared.expression(layer)}"
        return either(
            _affordable(
                _in_order([members[name] for name in order], [either(map(members.get, gap)) for gap in gaps])
            )
            for order, gaps in self._orders.items()
        )


def _in_order(required: list[str | None], gaps: list[str | None]) -> str | None:
    if not required:
        return listed(r"\{", gaps[0], r"\}")
    if None in required:
        return None
    leading = f"(?:{gaps[0]}{COMMA})*" if gaps[0] else ""
    parts = (
        f"{member}(?:{COMMA}{gap})*" if gap else f"{member}"
        for member, gap in zip(required, gaps[1:], strict=True)
    )
    return rf"\{{ *{leading}{COMMA.join(parts)} *\}}"
