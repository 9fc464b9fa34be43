"""Guesses at a string, a number or a time from the facets of its rules. The caller checks each guess."""

import math
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from fractions import Fraction
from random import Random
from typing import Any
from uuid import UUID

from covenant_stream.contract.rules.facets import Among, Bound, Digits, Facet, Matches, Multiple, Size
from covenant_stream.contract.types import NUMERIC
from covenant_stream.sampling.texts import matching, word

_EXACT = Context(prec=2000)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_MS = 86_400_000
_FIRST_DAY, _LAST_DAY = (date.min - _EPOCH.date()).days, (date.max - _EPOCH.date()).days


def guess(chance: Random, type_name: str, facets: Sequence[Facet], now_ms: int, varied: bool) -> Any:
    """`varied` asks for values that seldom repeat."""
    if listed := [facet.values for facet in facets if isinstance(facet, Among)]:
        return chance.choice(listed[0])
    bounds = [facet for facet in facets if isinstance(facet, Bound)]
    patterns = [facet.pattern for facet in facets if isinstance(facet, Matches)]
    if type_name in NUMERIC:
        return _number(chance, type_name, facets, bounds, 10**9 if varied else 1000)
    if type_name == "boolean":
        return chance.random() < 0.5
    if type_name == "string" or (patterns and chance.random() < 0.5):
        return _text(chance, patterns, *size_range(facets), varied)
    if type_name == "uuid":
        return str(UUID(int=chance.getrandbits(128), version=4))
    if type_name == "date":
        days = [each._replace(limit=_day(each.limit)) for each in bounds]
        today = now_ms // _DAY_MS
        day = _between(chance, days, Fraction(1), today - (36_500 if varied else 30), today)
        return timestamp(min(max(day, _FIRST_DAY), _LAST_DAY) * _DAY_MS)[:10]
    if type_name == "time":
        return timestamp(chance.randrange(_DAY_MS))[11:19]
    instants = [each._replace(limit=each.limit[0] + Fraction(f"0.{each.limit[1]}0")) for each in bounds]
    spread = _DAY_MS if varied else 60_000
    return timestamp(_between(chance, instants, Fraction(1, 1000), now_ms - spread, now_ms))


def timestamp(ms: int) -> str:
    moment = _EPOCH + timedelta(
        milliseconds=min(max(ms, _FIRST_DAY * _DAY_MS), (_LAST_DAY + 1) * _DAY_MS - 1)
    )
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _day(text: str) -> int:
    return (date.fromisoformat(max(text, date.min.isoformat())) - _EPOCH.date()).days


def size_range(facets: Sequence[Facet | None]) -> tuple[int, int | None]:
    sizes = [facet for facet in facets if isinstance(facet, Size)]
    most = min((size.most for size in sizes if size.most is not None), default=None)
    return max((size.least for size in sizes), default=0), most


def opposite(facet: Facet | None) -> list[Facet]:
    """The facets of values that lack this one, where facets can say that."""
    match facet:
        case Bound(limit, lower, exclusive):
            return [Bound(limit, not lower, not exclusive)]
        case Size(least, most):
            return [Size(most=least - 1) if most is None else Size(least=most + 1)]
        case Digits(whole, _) if whole is not None:
            return [Bound(10 ** min(2 * whole, 300), lower=True, exclusive=False)]
        case Digits(_, fraction) if fraction is not None:
            return [Multiple(Decimal(1).scaleb(-min(fraction, 300) - 1))]
    return []


def _text(chance: Random, patterns: list[str], least: int, most: int | None, varied: bool) -> str:
    if patterns:
        stretch = chance.choice([16 if varied else 6, min(2 * least, 2000), min(most or 1, 8)])
        if (text := matching(chance, chance.choice(patterns), stretch)) is not None:
            # A pattern that is not anchored leaves room for more.
            return text + word(chance, least - len(text))
    length = max(least, 12 if varied else chance.randint(4, 10))
    return word(chance, length if most is None else min(length, most))


def _steps(bounds: Sequence[Bound], step: Fraction) -> tuple[int | None, int | None]:
    """The least and the greatest multiple of `step` within the bounds, counted in steps."""
    lows, highs = [], []
    for limit, lower, exclusive in bounds:
        at = Fraction(repr(limit) if type(limit) is float else limit) / step
        if lower:
            lows.append(math.floor(at) + 1 if exclusive else math.ceil(at))
        else:
            highs.append(math.ceil(at) - 1 if exclusive else math.floor(at))
    return max(lows, default=None), min(highs, default=None)


def _between(chance: Random, bounds: Sequence[Bound], step: Fraction, low: int, high: int) -> int:
    """A count of steps from `low` to `high`, with that range moved as far as the bounds need."""
    least, most = _steps(bounds, step)
    width = high - low
    if least is not None and least > low:
        low, high = least, high if high > least + 1 else least + width
    if most is not None and most < high:
        low, high = low if low < most - 1 else most - width, most
    low = low if least is None else max(low, least)
    return chance.randint(low, max(low, high))


def _number(chance: Random, type_name: str, facets: Sequence[Facet], bounds: list[Bound], span: int) -> Any:
    places = 30
    for digits in (facet for facet in facets if isinstance(facet, Digits)):
        places = min(places, places if digits.fraction is None else digits.fraction)
        if digits.whole is not None:
            top = 10 ** min(digits.whole, 300)
            bounds = [
                *bounds,
                Bound(top, lower=False, exclusive=True),
                Bound(-top, lower=True, exclusive=True),
            ]
    multiples = [facet.step for facet in facets if isinstance(facet, Multiple)]
    if type_name == "integer":
        step = Decimal(math.lcm(*(Fraction(each).numerator for each in multiples)))
    elif multiples:
        step = multiples[0]
    else:
        # Cents will do, unless the bounds are closer together than that.
        for exponent in range(min(2, places), places + 1):
            least, most = _steps(bounds, Fraction(step := Decimal(1).scaleb(-exponent)))
            if least is None or most is None or least <= most:
                break
    number = _EXACT.multiply(
        _between(chance, bounds, Fraction(step), 0, span * (100 if step < 1 else 1)), step
    )
    return int(number) if type_name == "integer" and -(2**63) <= number < 2**64 else number
