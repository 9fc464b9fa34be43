"""Finds the rows and cells of CSV text. Arrow parses the cells of the rows that are whole."""

import re
from functools import cached_property
from typing import Any

import re2

_QUOTED = rb'"[^"]*(?:""[^"]*)*"'
# Python's engine must not give quotes back, or it could take half of a doubled one for the end.
_QUOTED_FOR_RE = rb'"[^"]*+(?:""[^"]*+)*+"'


class Syntax:
    """As RFC 4180, with any line end. A quote inside an unquoted cell is text."""

    def __init__(self, delimiter: str, padded: bool = False) -> None:
        """`padded` says that spaces follow each delimiter."""
        self.delimiter = delimiter.encode()
        self.padded = padded
        self._mark = mark = b"\\x%02x" % ord(delimiter)
        pad, rest = b" *+" if padded else b"", rb"[^%b\r\n]*+" % mark
        cell = rb'%b(?:%b|(?!"))%b' % (pad, _QUOTED_FOR_RE, rest)
        self._row = re.compile(rb"%b(?:%b%b)*+(?:\r\n|\r|\n)" % (cell, mark, cell))
        self._cell = re.compile(rb"%b(%b)?(%b)[%b\r\n]" % (pad, _QUOTED_FOR_RE, rest, mark))

    @cached_property
    def _tidy_rows(self) -> Any:
        options = re2.Options()
        options.encoding, options.longest_match = re2.Options.Encoding.LATIN1, True
        cell = rb'(?:%b|[^"%b\r\n][^%b\r\n]*|)' % (_QUOTED, self._mark, self._mark)
        return re2.compile(rb"(?:(?:%b%b)*%b[\r\n])*" % (cell, self._mark, cell), options)

    def whole_rows(self, text: bytes) -> tuple[int, bool]:
        """Where the last whole row ends, and whether Arrow reads the quotes up to there as we do."""
        if self.padded:
            return sum(map(len, self.rows(text))), False
        if b'"' not in text:
            return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1, True
        end = self._tidy_rows.match(text).end()
        untidy = sum(map(len, self.rows(text[end:])))
        return end + untidy, not untidy

    def rows(self, text: bytes, most: int | None = None) -> list[bytes]:
        """The whole rows that the text starts with, each with its line end."""
        rows: list[bytes] = []
        at = 0
        while len(rows) != most and (row := self._row.match(text, at)):
            rows.append(row[0])
            at = row.end()
        return rows

    def cells(self, row: bytes) -> list[bytes] | None:
        """With their quotes. None if text follows a closing quote."""
        if b'"' not in row and not self.padded:
            return row.rstrip(b"\r\n").split(self.delimiter)
        parts = self._cell.findall(row.rstrip(b"\r\n") + b"\n")
        if any(quoted and after.strip(b" ") for quoted, after in parts):
            return None
        return [quoted or plain for quoted, plain in parts]


def unquoted(cell: bytes) -> bytes:
    return cell[1:-1].replace(b'""', b'"') if cell.startswith(b'"') else cell
