"""Regular expressions for ranges of integers. `None` stands for one that matches nothing."""

from collections.abc import Iterable


def either(options: Iterable[str | None]) -> str | None:
    possible = list(dict.fromkeys(option for option in options if option is not None))
    return f"(?:{'|'.join(possible)})" if possible else None


def naturals(low: int, high: int) -> str | None:
    """The numbers from `low` to `high` that are not negative, with no leading zero."""
    low = max(low, 0)
    if low > high:
        return None
    shortest, longest = len(str(low)), len(str(high))
    if shortest == longest:
        return _same_length(str(low), str(high))
    between = f"[1-9][0-9]{{{shortest},{longest - 2}}}" if longest - shortest > 1 else None
    return either(
        [_same_length(str(low), "9" * shortest), between, _same_length("1".ljust(longest, "0"), str(high))]
    )


def _same_length(low: str, high: str) -> str:
    if low == high:
        return low
    rest = len(low) - 1
    if low[0] == high[0]:
        return low[0] + _same_length(low[1:], high[1:])
    first, last, options = int(low[0]), int(high[0]), []
    if low[1:] != "0" * rest:
        options.append(low[0] + _same_length(low[1:], "9" * rest))
        first += 1
    if high[1:] != "9" * rest:
        options.append(high[0] + _same_length("0" * rest, high[1:]))
        last -= 1
    if first <= last:
        options.append(f"[{first}-{last}]" + (f"[0-9]{{{rest}}}" if rest else ""))
    return f"(?:{'|'.join(options)})"


def integers(low: int, high: int) -> str | None:
    """Without `-0`, so that each has one spelling."""
    negative = naturals(max(-high, 1), -low)
    return either([naturals(low, high), negative and f"-{negative}"])
