"""Tables and JSON, as commands print them."""

from collections.abc import Sequence
from typing import Any

import orjson

from covenant_stream.contract.wording import printable


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def indented_json(report: Any) -> bytes:
    return orjson.dumps(report, option=orjson.OPT_INDENT_2)
