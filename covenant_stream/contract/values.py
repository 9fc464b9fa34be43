"""Exact readings of JSON values: decimals digit for digit, timestamps as instants, equality by value."""

from datetime import date
from decimal import Decimal
from typing import Any

import orjson

Number = int | float | Decimal
Instant = tuple[int, str]
"""Whole seconds since 1970, and the fraction's digits without trailing zeros. Tuples sort as time does."""

_DAYS_IN_400_YEARS = 146_097
_EPOCH = date(1970, 1, 1).toordinal()


def to_decimal(value: Number | str) -> Decimal:
    """A float stands for its shortest spelling, which the parser has made sure is what was written."""
    return Decimal(repr(value) if type(value) is float else value)


def significant(value: Decimal) -> tuple[str, int]:
    """The digits without trailing zeros, and the power of ten to multiply them by. Zero has no digits."""
    _, digit_tuple, exponent = value.as_tuple()
    written = "".join(map(str, digit_tuple))
    digits = written.rstrip("0")
    return (digits, int(exponent) + len(written) - len(digits)) if digits else ("", 0)


def is_whole(value: Number) -> bool:
    if isinstance(value, Decimal):
        return significant(value)[1] >= 0
    return isinstance(value, int) or value.is_integer()


def instant(timestamp: str) -> Instant:
    """The instant of a valid RFC 3339 timestamp. A leap second is the first second of the next minute."""
    year = int(timestamp[:4])
    # `date` has no year 0, but the calendar repeats every 400 years.
    day = date(year or 400, int(timestamp[5:7]), int(timestamp[8:10])).toordinal()
    days = day - _EPOCH - (0 if year else _DAYS_IN_400_YEARS)
    seconds = days * 86400 + int(timestamp[11:13]) * 3600 + int(timestamp[14:16]) * 60 + int(timestamp[17:19])
    if timestamp[-1] in "Zz":
        return seconds, timestamp[20:-1].rstrip("0")
    return seconds - offset_minutes(timestamp) * 60, timestamp[20:-6].rstrip("0")


def offset_minutes(text: str) -> int:
    """The UTC offset of text that ends in `+HH:MM` or `-HH:MM`."""
    minutes = int(text[-5:-3]) * 60 + int(text[-2:])
    return -minutes if text[-6] == "-" else minutes


def epoch_ms(timestamp: str) -> int:
    seconds, fraction = instant(timestamp)
    return seconds * 1000 + int(fraction[:3].ljust(3, "0"))


def number_key(value: Number | str) -> bytes:
    """Bytes that are equal for equal numbers. A whole number is spelt as JSON spells an integer."""
    if type(value) is int:
        return b"%d" % value
    number = to_decimal(value)
    digits, exponent = significant(number)
    if not digits:
        return b"0"
    sign = "-" if number.is_signed() else ""
    return (sign + digits + ("0" * exponent if 0 <= exponent <= 1000 else f"e{exponent}")).encode()


def value_key(value: Any) -> bytes:
    """The same bytes for equal values: 1 equals 1.0 but not true, and the order of keys does not count."""
    value_class = type(value)
    if value_class is dict:
        return b"{%b}" % b",".join(orjson.dumps(key) + b":" + value_key(value[key]) for key in sorted(value))
    if value_class is list:
        return b"[%b]" % b",".join(map(value_key, value))
    if value_class is int or value_class is float or value_class is Decimal:
        return number_key(value)
    return orjson.dumps(value, default=repr)
