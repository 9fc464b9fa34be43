"""Works out a CSV file's delimiter and header row from its start."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from covenant_stream.errors import InputError
from covenant_stream.files.readers.csv_syntax import Syntax, unquoted

_DELIMITERS = ",;\t|"
_ROWS_SEEN = 100
_EXCEL_HINT = re.compile(rb'"?sep=([\t -~])"?(?:\r\n|\r|\n)', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9.,]+")


class CsvLayout(NamedTuple):
    syntax: Syntax
    header: list[bytes]
    rows_above: int
    body_start: int


class _Reading:
    """The first rows, if the file has a certain delimiter."""

    def __init__(self, head: bytes, delimiter: str, skip: int) -> None:
        self.syntax = Syntax(delimiter)
        self.raw = Syntax(delimiter, padded=delimiter != " ").rows(head, skip + _ROWS_SEEN)
        self.rows = [self._cells(row) for row in self.raw]
        self.filled = [sum(map(bool, row)) for row in self.rows]
        widths = Counter(len(row) for row in self.rows[skip:] if any(row))
        self.width, self.agreeing = max(widths.items(), key=lambda entry: entry[::-1], default=(0, 0))

    def _cells(self, row: bytes) -> list[str]:
        return [unquoted(cell).decode(errors="replace").strip() for cell in self.syntax.cells(row) or ()]

    def matches(self, expected: Collection[str]) -> list[int]:
        return [len({_folded(cell) for cell in row}.intersection(expected)) for row in self.rows]

    def table_above(self, header: int, matches: list[int]) -> int | None:
        """An earlier row that also names a field and has rows of its own, so may be no mere title."""
        for at in range(header - 1):
            is_full = matches[at] and self.filled[at] == len(self.rows[at])
            if is_full and self.filled[at + 1] and len(self.rows[at + 1]) == len(self.rows[at]):
                return at
        return None

    def likely_header(self) -> int:
        """The first row that is more than half as full as the table, so neither a title nor a remark."""
        fullest = max(
            filled for filled, row in zip(self.filled, self.rows, strict=True) if len(row) == self.width
        )
        first = next(at for at, filled in enumerate(self.filled) if filled)
        # pandas leaves the name of its index column empty.
        if self.rows[first][0] == "" and self.filled[first] == len(self.rows[first]) - 1 == self.width - 1:
            return first
        found = next(at for at, filled in enumerate(self.filled) if filled * 2 > fullest)
        return first if any(map(_NUMBER.fullmatch, self.rows[found])) else found


def _folded(name: str) -> str:
    return re.sub(r"[ _-]", "", name).casefold()


def find_layout(head: bytes, delimiter: str | None, skip: int | None, expected: Collection[str]) -> CsvLayout:
    """`expected` names columns that the header probably has."""
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise InputError("--delimiter must be one ASCII character, and not a quote or a line end")
    start = 0
    if skip is None and (hint := _EXCEL_HINT.match(head)):
        delimiter, start = delimiter or hint[1].decode(), hint.end()
    wanted = {_folded(name) for name in expected} - {""}
    reading = max(
        (_Reading(head[start:], candidate, skip or 0) for candidate in delimiter or _DELIMITERS),
        key=lambda one: (max(one.matches(wanted), default=0), one.width > 1, one.agreeing, one.width),
    )
    if not reading.agreeing:
        raise InputError("it has no header row" if head.strip() else "it is empty")
    if skip is not None:
        at = next(at for at in range(skip, len(reading.rows)) if reading.filled[at])
    else:
        matches = reading.matches(wanted)
        at = matches.index(max(matches)) if any(matches) else reading.likely_header()
        if (rival := reading.table_above(at, matches)) is not None:
            raise InputError(
                f"rows {rival + 1} and {at + 1} could each be the header, and the rows between them would go "
                f"unchecked; split the file, or choose with --skip-rows {rival} or --skip-rows {at}"
            )
    syntax = reading.syntax
    cells = syntax.cells(reading.raw[at]) or []
    if len(cells) == 1:
        syntax = Syntax(delimiter or ",")
    elif cells and all(cell.startswith(b" ") for cell in cells[1:]):
        syntax = Syntax(syntax.delimiter.decode(), padded=True)
        cells = syntax.cells(reading.raw[at]) or cells
    header = [unquoted(cell).strip() for cell in cells]
    return CsvLayout(syntax, header, at, start + sum(map(len, reading.raw[: at + 1])))
