"""Puts users' text into Markdown so that it stays text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from covenant_stream.contract.wording import printable


def code(text: str) -> str:
    """Only in a code span do mentions, links, references and HTML all stay text."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text or not text or text != text.strip() else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield ""
    for cells in (header, ["---"] * len(header), *rows):
        # Renderers disagree on a backslash before an escaped pipe, so the two are kept apart.
        escaped = (cell.replace("\\|", "\\\N{ZERO WIDTH SPACE}|").replace("|", "\\|") for cell in cells)
        yield f"| {' | '.join(escaped)} |"
