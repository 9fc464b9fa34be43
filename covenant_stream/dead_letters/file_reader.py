"""Reads the dead letters of a file, once or as it grows."""

import codecs
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from covenant_stream.dead_letters.letter import Letter, Position, Stray, read_letter
from covenant_stream.engine.reading import MAX_RECORD_BYTES
from covenant_stream.errors import CovenantError

LONGEST_LINE = 13 * MAX_RECORD_BYTES
"""An envelope holds its payload twice, and JSON can take six bytes for one."""
_READ_BYTES = 256 * 1024
_COMPARED_BYTES = 4096
_PACKED = {b"\x1f\x8b": "gzip -dc", b"\x28\xb5": "zstd -dc", codecs.BOM_UTF16_LE: "iconv -f UTF-16 -t UTF-8"}

Letters = list[Letter | Stray]


class _Lines:
    """Numbers the lines of a stream, which may arrive in any pieces."""

    def __init__(self, passed: int = 0) -> None:
        self._number = passed
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> Letters:
        *whole, rest = data.split(b"\n")
        if whole:
            whole[0], self._unfinished = bytes(self._unfinished) + whole[0], bytearray()
        if len(self._unfinished) <= LONGEST_LINE:
            self._unfinished += rest
        first, self._number = self._number + 1, self._number + len(whole)
        return [_read(line, number) for number, line in enumerate(whole, first) if line.strip()]


def _read(line: bytes, number: int) -> Letter | Stray:
    if len(line) > LONGEST_LINE:
        return Stray(Position(None, number), "longer than any envelope")
    return read_letter(line.removeprefix(codecs.BOM_UTF8), Position(None, number))


def file_letters(path: Path) -> Iterator[Letters]:
    """What the file holds now, so a gate that appends to it cannot keep this going. `-` is standard input."""
    lines = _Lines()
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            left = os.fstat(file.fileno()).st_size if file.seekable() else sys.maxsize
            data = file.read(min(left, _READ_BYTES))
            if advice := _PACKED.get(data[:2]):
                raise CovenantError(f"{path} is not UTF-8 text: pass it through `{advice}`, and read -")
            while data:
                yield lines.feed(data)
                left -= len(data)
                data = file.read(min(left, _READ_BYTES))
    except OSError as error:
        raise _failure(path, error) from error
    yield lines.feed(b"\n")


def require_letters(batches: Iterable[Letters], source: str) -> Iterator[Letters]:
    """Fails at the end if there were records but no envelope, which means the wrong file or topic."""
    first: Letter | Stray | None = None
    found = False
    for batch in batches:
        first = first or next(iter(batch), None)
        found = found or any(isinstance(each, Letter) for each in batch)
        yield batch
    if isinstance(first, Stray) and not found:
        raise CovenantError(f"{source} holds no dead letters; at {first.position}: {first.reason}")


def _failure(path: Path, error: OSError) -> CovenantError:
    return CovenantError(f"cannot read dead letters from {path}: {error.strerror}")


class FileTail:
    """Follows a path across rotation and rewriting. A line that is still being written waits."""

    def __init__(self, path: Path, backlog_bytes: int) -> None:
        """Of a file that is longer than `backlog_bytes`, only the end is read."""
        self._path = path
        self._backlog_bytes = backlog_bytes
        self._file: BinaryIO | None = None
        self._lines = _Lines()
        self._last_read = b""
        self.openings = 0
        """Grows when reading starts over, after which letters may come a second time."""

    def read(self) -> Letters | None:
        """None once there is nothing new."""
        try:
            if self._file is None:
                self._file = self._open()
            descriptor, known = self._file.fileno(), self._last_read
            # A file that was rewritten in place keeps its inode, and may be no shorter.
            if os.pread(descriptor, len(known), self._file.tell() - len(known)) == known:
                if data := self._file.read(_READ_BYTES):
                    self._last_read = (known + data)[-_COMPARED_BYTES:]
                    return self._lines.feed(data)
                if os.path.samestat(self._path.stat(), os.fstat(descriptor)):
                    return None
        except OSError as error:
            raise _failure(self._path, error) from error
        self.close()
        return []

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _open(self) -> BinaryIO:
        if self._path.exists() and not self._path.is_file():
            raise CovenantError(f"cannot follow {self._path}: it is not a regular file")
        file = self._path.open("rb")
        passed, start = 0, os.fstat(file.fileno()).st_size - self._backlog_bytes
        while file.tell() < start and (line := file.readline(_READ_BYTES)):
            passed += line.endswith(b"\n")
        self._lines, self._last_read = _Lines(passed), b""
        self.openings += 1
        return file
