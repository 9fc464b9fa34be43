"""Durations, written `90s` or `1h30m`, or in ISO 8601 as `PT1H`."""

import re
from decimal import Decimal

from covenant_stream.contract.wording import quoted

_UNITS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_AMOUNT = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)"
_SHORT = "".join(f"(?:{_AMOUNT} ?{unit} ?)?" for unit in _UNITS)
_ISO = f"P(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
_LONGEST_MS = 100 * 366 * _UNITS["d"]


def parse_duration(text: object) -> int:
    """Milliseconds. Months and years are refused, since their length varies."""
    found = isinstance(text, str) and (re.fullmatch(_SHORT, text) or re.fullmatch(_ISO, text))
    if not found or not any(found.groups()):
        raise ValueError(f"{quoted(text)} is not a duration such as 90s, 15m, 24h, 7d or PT1H")
    amounts = zip(found.groups(), _UNITS.values(), strict=False)
    total = int(sum(Decimal(amount) * unit for amount, unit in amounts if amount))
    if not 0 < total <= _LONGEST_MS:
        raise ValueError(f"{quoted(text)} is not between a millisecond and 100 years")
    return total


def format_duration(milliseconds: int) -> str:
    """The largest unit that loses nothing."""
    unit = next(unit for unit, size in _UNITS.items() if unit != "w" and milliseconds % size == 0)
    return f"{milliseconds // _UNITS[unit]}{unit}"
