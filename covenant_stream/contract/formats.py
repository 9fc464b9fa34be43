"""The values of the `format` rule."""

import re
from collections.abc import Callable
from typing import NamedTuple

_WHITE_SPACE = r"\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"


class TextFormat(NamedTuple):
    summary: str
    tester: Callable[[], Callable[[str], object]]
    """Builds the test, which must take linear time. Built on first use, to keep start-up short."""
    sure_pattern: str | None
    """An RE2 expression whose every full match is valid. It need not match all valid text."""
    valid: str
    invalid: str


def _matching(pattern: str) -> Callable[[], Callable[[str], object]]:
    return lambda: re.compile(pattern).fullmatch


FORMATS = {
    "email": TextFormat(
        "One `@` after a local part, then a domain with a dot inside and none at either end. No white space.",
        _matching(rf"[^@{_WHITE_SPACE}]++@[^@.{_WHITE_SPACE}]++\.[^@{_WHITE_SPACE}]++(?<!\.)"),
        r"[!-?A-~]+@[!-\-/-?A-~]+(?:\.[!-\-/-?A-~]+)+",
        "orders@example.com",
        "orders@example",
    ),
    "uri": TextFormat(
        "A scheme (a letter, then letters, digits or `+-.`), a colon, and more. No white space.",
        _matching(rf"[A-Za-z][A-Za-z0-9+.\-]*+:[^{_WHITE_SPACE}]++"),
        r"[A-Za-z][A-Za-z0-9+.\-]*:[!-~]+",
        "https://example.com/a?b=1",
        "example.com/a",
    ),
}
