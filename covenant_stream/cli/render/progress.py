"""One line on a terminal that says how far a long read has come."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from covenant_stream.files.checking import OnProgress
from covenant_stream.files.source import DataSource

_INTERVAL_SECONDS = 0.2
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress_line() -> Iterator[OnProgress | None]:
    """None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    due = 0.0

    def show(source: DataSource, rows: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _INTERVAL_SECONDS
            share = source.share_read()
            line = f"{source.name}: {rows:,} rows" + ("" if share is None else f", {share:.0%}")
            _write(line[1 - shutil.get_terminal_size().columns :])

    try:
        yield show
    finally:
        _write("")


def _write(line: str) -> None:
    print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
