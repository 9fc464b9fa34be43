"""The records of any input, as JSON values (see `engine.natives`)."""

from typing import Any

from covenant_stream.batch.readers.objects import UNREADABLE, parse_record
from covenant_stream.batch.source import Chunk, Table
from covenant_stream.contract.model import Model
from covenant_stream.engine.verdict import Oversized


def chunk_records(chunk: Chunk, model: Model | None) -> list[Any]:
    """The model gives CSV cells their types, and says which null cells are absent keys."""
    if isinstance(chunk, Oversized):
        return [UNREADABLE]
    if isinstance(chunk, list):
        return chunk
    if not isinstance(chunk, Table):
        return [parse_record(line) for line in chunk.split(b"\n") if line.strip()]
    from covenant_stream.batch.columns.judge import with_json_numbers
    from covenant_stream.batch.columns.values import records_of

    batch = with_json_numbers(chunk, model.root) if model else chunk.batch
    records: list[Any] = records_of(batch, model.root if model else None, chunk.is_text)
    for index in chunk.unreadable:
        records[index] = UNREADABLE
    return records
