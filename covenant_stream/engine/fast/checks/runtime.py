"""What compiled checks call. Each function gives what CEL would, or raises to leave it to the library."""

import math
from collections.abc import Callable
from typing import Any

from covenant_stream.engine.fast.moments import moment, nanoseconds

# Well inside CEL's years 1 to 9999, whatever the offset.
FIRST_YEAR, LAST_YEAR = "0002", "9999"
_EARLIEST, _LATEST = (nanoseconds(f"{year}-01-01T00:00:00Z") for year in (FIRST_YEAR, LAST_YEAR))


def present(value: Any) -> Any:
    if value is None:
        raise ValueError
    return value


def int64(number: int) -> int:
    """Beyond this, CEL has an unsigned number or an overflow. It bounds a duration's nanoseconds too."""
    if -(2**63) < number < 2**63:
        return number
    raise ValueError


def as_double(number: int) -> float:
    if -(2**53) <= number <= 2**53:
        return float(number)
    raise ValueError


def finite(number: float) -> float:
    if math.isfinite(number):
        return number
    raise ValueError


def quotient(dividend: int, divisor: int) -> int:
    """CEL rounds towards zero."""
    whole = abs(dividend) // abs(divisor)
    return whole if (dividend < 0) == (divisor < 0) else -whole


def remainder(dividend: int, divisor: int) -> int:
    return dividend - quotient(dividend, divisor) * divisor


def in_calendar(since_1970: int) -> int:
    if _EARLIEST <= since_1970 <= _LATEST:
        return since_1970
    raise ValueError


def instant(timestamp: str) -> int:
    return in_calendar(nanoseconds(timestamp))


def in_order(compare: Callable[[Any, Any], bool], left: str, right: str) -> bool:
    """Of timestamps within those years. If they differ in their microseconds, they need no closer look."""
    first, second = moment(left), moment(right)
    if first != second:
        return compare(first, second)
    return compare(instant(left), instant(right))


def item(items: list[Any], index: int) -> Any:
    if index < 0:
        raise ValueError
    return items[index]


def few(items: Any, most: int) -> Any:
    if len(items) > most:
        raise ValueError
    return items


def without_nul(text: str) -> str:
    """The library is given another character in a key that has this one."""
    if "\0" in text or "\N{SYMBOL FOR NULL}" in text:
        raise ValueError
    return text


def plain_keys(entries: dict[str, Any]) -> dict[str, Any]:
    without_nul("".join(entries))
    return entries


def only_ascii(text: str) -> str:
    if text.isascii():
        return text
    raise ValueError
