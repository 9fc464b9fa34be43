"""The one place where bytes become text. chardet tells the encoding, unless the user names it."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

_AT_START_ONLY = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# It ends with its line, so that a bad byte in a later row has no say in how the others are read.
_BEYOND_ASCII = re.compile(rb"[\x80-\xff][^\r\n]{,62}[\r\n]?")


class NotTextError(ValueError):
    """The bytes do not fit their encoding."""


def utf8_blocks(
    blocks: Iterable[bytes],
    encoding: str | None = None,
    legacy: str = "utf-8",
    on_detected: Callable[[str], object] = lambda _: None,
) -> Iterator[bytes]:
    """The same text in UTF-8. What is UTF-8 already goes unchecked, so that a bad byte spoils one row.

    `legacy` is the encoding that the text may have if it is not Unicode.
    """
    rest = iter(blocks)
    if encoding is None:
        for number, block in enumerate(rest):
            # ASCII with no zero bytes is the same in every candidate, so it says nothing.
            if block.isascii() and (number or b"\0" not in block[:4]):
                yield block
                continue
            following = next(rest, b"")
            encoding = _detected(block + following, number == 0, legacy)
            rest = chain([block, following], rest)
            on_detected(encoding)
            break
    if encoding is None or encoding in ("utf-8", "utf-8-sig"):
        yield from rest
        return
    try:
        for text in codecs.iterdecode(rest, encoding):
            yield text.encode()
    except UnicodeError as error:
        raise NotTextError(f"it is truncated, corrupt or not {encoding} text") from error


def _detected(data: bytes, is_first: bool, legacy: str) -> str:
    """Asks about a line from where ASCII ends, since a cell such as `MZ` would pass for a program."""
    import chardet

    beyond = None if is_first and b"\0" in data[:4] else _BEYOND_ASCII.search(data)
    start, end = beyond.span() if beyond else (0, 64)
    found = chardet.detect(
        data[start:end],
        include_encodings={"utf-8", legacy, *(_AT_START_ONLY if is_first and not start else ())},
        no_match_encoding=legacy,
        compat_names=False,
    )
    # chardet names no encoding for what it takes to be binary, such as cells divided by control characters.
    return found["encoding"] or legacy
