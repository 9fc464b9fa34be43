"""Records that a Python program holds: dicts, or JSON text."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from covenant_stream.engine.natives import is_pydantic, json_value
from covenant_stream.engine.reading import read_json

BATCH_RECORDS = 1000


def is_frame(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__")


def in_batches(records: Any, size: int = BATCH_RECORDS) -> Iterator[list[Any]]:
    """Refuses what would iterate as something other than records."""
    is_one_thing = (
        isinstance(records, str | bytes | bytearray | Mapping) or is_frame(records) or is_pydantic(records)
    )
    if is_one_thing or not isinstance(records, Iterable):
        hint = "; collect it first" if hasattr(records, "collect") else ""
        raise TypeError(f"expected an iterable of records, not a {type(records).__name__}{hint}")
    if size < 1:
        raise ValueError("a batch holds at least one record")
    remaining = iter(records)
    return iter(lambda: list(islice(remaining, size)), [])


def read_objects(records: Any) -> Iterator[list[Any]]:
    for batch in in_batches(records):
        yield [read_json(payload_of(each)) if is_json_text(each) else json_value(each) for each in batch]


def is_json_text(record: Any) -> bool:
    return isinstance(record, str | bytes | bytearray | memoryview)


def payload_of(text: Any) -> bytes:
    return text.encode(errors="surrogatepass") if isinstance(text, str) else bytes(text)
