"""The file that dead letters are appended to."""

import os
import select
import stat
from collections.abc import Sequence
from pathlib import Path

from covenant_stream.errors import CovenantError


def write_all(descriptor: int, data: bytes) -> None:
    """Unbuffered, and patient with a descriptor that another program made non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class DeadLetterFile:
    """Appends lines to a path, and opens it again if the file is rotated under a running gate."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = -1
        self._regular = self._torn = False
        self._opened: os.stat_result
        self._open()

    def is_also(self, descriptor: int) -> bool:
        return os.path.samestat(self._opened, os.fstat(descriptor))

    def write(self, lines: Sequence[bytes]) -> None:
        """Append envelopes, each given without its line end."""
        if not lines:
            return
        try:
            if self._regular and not (
                self._path.exists() and os.path.samestat(self._opened, self._path.stat())
            ):
                self.close()
                self._open()
            write_all(self._descriptor, b"\n" * self._torn + b"\n".join([*lines, b""]))
            self._torn = False
        except OSError as error:
            raise self._failure(error) from error

    def sync(self) -> None:
        """Return once everything written is on the disk."""
        try:
            if self._regular:
                os.fsync(self._descriptor)
        except OSError as error:
            raise self._failure(error) from error

    def close(self) -> None:
        if self._descriptor >= 0:
            self.sync()
            os.close(self._descriptor)
            self._descriptor = -1

    def _open(self) -> None:
        try:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            self._opened = os.fstat(self._descriptor)
            self._regular = stat.S_ISREG(self._opened.st_mode)
            # A write that a full disk cut short must not swallow the next envelope.
            self._torn = self._regular and self._opened.st_size > 0 and not self._ends_a_line()
        except OSError as error:
            raise self._failure(error) from error

    def _ends_a_line(self) -> bool:
        if not os.access(self._path, os.R_OK):
            return True
        with self._path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) == b"\n"

    def _failure(self, error: OSError) -> CovenantError:
        return CovenantError(f"cannot write dead letters to {self._path}: {error.strerror}")
