"""For a scalar field, expressions that together are enough for a value to pass.

Each matches a whole JSON value. A value that matches all of them has the field's type and passes its rules.
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from covenant_stream.contract.integer_patterns import either, integers, naturals
from covenant_stream.contract.model import Field, type_of
from covenant_stream.contract.pattern_syntax import parse_pattern
from covenant_stream.contract.rules.facets import Among, Bound, Digits, Facet, Matches, Size
from covenant_stream.contract.types import NUMERIC
from covenant_stream.contract.wording import as_json
from covenant_stream.engine.compiler import compile_fields
from covenant_stream.engine.fast import grammar
from covenant_stream.engine.places import Place
from covenant_stream.engine.reading import read_json

_LONGEST_COUNTED = 1000
_MOST_LITERALS = 1000
_MOST_FRACTION_DIGITS = 24
_EXACT_IN_A_DOUBLE = 10**15


class Seen(NamedTuple):
    """RE2 needs states for each character that it counts, so only strings like those seen are counted."""

    longest: int = 16
    only_plain: bool = True

    def including(self, text: str) -> "Seen":
        plain = text.isascii() and text.isprintable() and not any(mark in text for mark in '"\\')
        longest = min(max(self.longest, 1 << len(text).bit_length()), _LONGEST_COUNTED)
        return Seen(longest, self.only_plain and plain)


WIDEST_SEEN = Seen(_LONGEST_COUNTED)


def scalar_layers(field: Field, seen: Seen) -> list[str | None]:
    facets = [rule.facet() for rule in field.rules]
    if among := next((facet for facet in facets if isinstance(facet, Among)), None):
        return [either(_passing_spellings(field, among.values[:_MOST_LITERALS]))]
    if field.type in NUMERIC:
        return [_number(field, facets)]
    if field.type == "boolean":
        return [None if facets else "(?:true|false)"]
    return list(_string_layers(field, facets, seen))


def _passing_spellings(field: Field, values: Sequence[Any]) -> Iterator[str]:
    """The exact check is asked about each spelling, which settles the field's other rules too."""
    check = compile_fields(
        Field("object", fields={"": replace(field, required=True)}), Place(True, False)
    ).check
    for value in values:
        spellings = [as_json(value)]
        if isinstance(value, str) and not field.unique:
            spellings.append(json.dumps(value))
        for spelling in (text.encode() for text in spellings if not (field.unique and "\\" in text)):
            if not check(read_json(b'{"":%b}' % spelling)):
                yield grammar.literal(spelling)


def _string_layers(field: Field, facets: Sequence[Facet | None], seen: Seen) -> Iterator[str | None]:
    # A unique key is read from the raw bytes, so it must have only one spelling.
    escapes = not field.unique
    character = grammar.CHARACTER if escapes else grammar.UNESCAPED_CHARACTER
    if of_type := type_of(field).text_pattern:
        facets = [Matches(f"^(?:{of_type})$"), *facets]
    sizes = [facet for facet in facets if isinstance(facet, Size)]
    bounds = [facet for facet in facets if isinstance(facet, Bound)]
    for facet in facets:
        if not isinstance(facet, Size | Bound):
            yield _string_matching(facet.pattern, escapes) if isinstance(facet, Matches) else None
    if bounds:
        years = _years_within(bounds)
        yield years and f'"{years}-{grammar.PLAIN}*"'
    if sizes or not facets:
        span = counted_span(sizes, min(seen.longest, _LONGEST_COUNTED))
        character = grammar.PLAIN if sizes and seen.only_plain else character
        yield span and f'"{character}{{{span.least},{"" if span.most is None else span.most}}}"'


@lru_cache(maxsize=256)
def _string_matching(pattern: str, escapes: bool) -> str | None:
    """Cached, since a large schema has the same format on hundreds of fields."""
    tree = parse_pattern(pattern)
    return tree and grammar.string_matching(tree, escapes)


def counted_span(sizes: Sequence[Size], most_counted: int) -> Size | None:
    """Sizes that have all these facets and need no counting past `most_counted`."""
    least = max((size.least for size in sizes), default=0)
    most = min((min(size.most, most_counted) for size in sizes if size.most is not None), default=None)
    return Size(least, most) if least <= (most_counted if most is None else most) else None


def _years_within(bounds: Sequence[Bound]) -> str | None:
    """Years that lie wholly within the bounds, whatever a timestamp's offset."""
    low, high = 1000, 9999
    for limit, lower, _ in bounds:
        if isinstance(limit, str):
            year = int(limit[:4])
        else:
            days = limit[0] // 86400 + (2 if lower else -2)
            year = (date(1970, 1, 1) + timedelta(min(max(days, -700_000), 2_932_000))).year
            year += days > 2_932_000 and lower
        low, high = (max(low, year + 1), high) if lower else (low, min(high, year - 1))
    return naturals(low, high)


def _number(field: Field, facets: Sequence[Facet | None]) -> str | None:
    low, high, places = -(2**63), 2**64 - 1, _MOST_FRACTION_DIGITS
    takes_small_positives = True
    for facet in facets:
        match facet:
            case Bound(limit, True, exclusive):
                low = max(low, math.floor(limit) + 1 if exclusive else math.ceil(limit))
                takes_small_positives &= limit <= 0
            case Bound(limit, False, exclusive):
                high = min(high, math.ceil(limit) - 1 if exclusive else math.floor(limit))
            case Digits(whole, fraction):
                if whole is not None and whole < 20:
                    low, high = max(low, 1 - 10**whole), min(high, 10**whole - 1)
                places = places if fraction is None else min(places, fraction)
            case _:
                return None
    if field.type == "integer":
        return integers(low, high)
    bare: str | None = grammar.NUMBER
    if facets:
        near_zero = _above_zero(places) if takes_small_positives and low == 1 <= high else None
        bare = either([integers(low, high), *_fractions(low, high, places), near_zero])
    return either([bare, f'"{bare}"' if bare and field.type == "decimal" and facets else None])


def _fractions(low: int, high: int, places: int) -> Iterator[str]:
    """`n.f` lies from n to n + 1 even after rounding, so it passes if both of those do."""
    low, high = max(low, -_EXACT_IN_A_DOUBLE), min(high, _EXACT_IN_A_DOUBLE)
    if whole := integers(low, high):
        yield rf"{whole}\.0{{1,8}}"
    negative = naturals(-high, -low - 1)
    if places and (wholes := either([naturals(low, high - 1), negative and f"-{negative}"])):
        yield rf"{wholes}\.[0-9]{{1,{places}}}"


def _above_zero(places: int) -> str | None:
    return either(rf"0\.{'0' * zeros}[1-9][0-9]{{0,{places - zeros - 1}}}" for zeros in range(min(places, 6)))
