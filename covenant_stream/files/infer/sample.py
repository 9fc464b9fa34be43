"""Gathers a sample from any number of sources."""

import re
from collections.abc import Iterable
from typing import Any

from covenant_stream.engine.batch import Oversized
from covenant_stream.engine.reading import read_json
from covenant_stream.engine.text_values import read_boolean, read_number
from covenant_stream.files.infer.profile import DEEPEST, Profile
from covenant_stream.files.source import Chunk, Table

# As in JSON, so that a code such as 00123 stays text. So does an identifier too long for an integer.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def _typed(cell: str) -> Any:
    written = _NUMBER.fullmatch(cell)
    if not written:
        return read_boolean(cell)
    number = read_number(cell)
    return number if written.lastindex or type(number) is int else cell


class _TextColumn:
    """A CSV column, profiled both as text and, while every cell allows it, as numbers or booleans."""

    def __init__(self) -> None:
        self.as_text = Profile(1)
        self.as_typed: Profile | None = Profile(1)

    def add(self, cells: list[str | None], with_points: list[str | None]) -> None:
        self.as_text.add(cells)
        if self.as_typed:
            self.as_typed.add(cell and _typed(cell) for cell in with_points)
            if self.as_typed.shapes not in (set(), {"number"}, {"boolean"}):
                self.as_typed = None


class RecordSample:
    """Profiles records up to a limit. Call `add` for each source, then `finish` for the `Profile`."""

    def __init__(self, limit: int) -> None:
        """A limit of 0 takes every record."""
        self._limit = limit
        self._root = Profile()
        self._text_columns: dict[str, _TextColumn] = {}
        self.skipped = 0
        """Rows that were unreadable, or were not objects."""
        self.truncated = False

    @property
    def size(self) -> int:
        return self._root.present

    def add(self, chunks: Iterable[Chunk]) -> None:
        """Stops reading once the sample is full."""
        for chunk in chunks:
            if isinstance(chunk, Table):
                self._add_table(chunk)
            else:
                records = _records_in(chunk)
                objects = [record for record in records if type(record) is dict]
                self.skipped += len(records) - len(objects)
                self._root.add(objects[: self._room_for(len(objects))])
            if self.truncated:
                return

    def finish(self) -> Profile:
        for name, column in self._text_columns.items():
            if (member := self._root.member(name)) is not None:
                member.merge(column.as_typed or column.as_text)
        self._text_columns = {}
        return self._root

    def _room_for(self, count: int) -> int:
        room = min(count, self._limit - self.size) if self._limit else count
        self.truncated |= room < count
        return room

    def _add_table(self, table: Table) -> None:
        from covenant_stream.files.columns.plain import integers
        from covenant_stream.files.columns.values import records_of

        batch = table.batch
        if table.unreadable:
            self.skipped += len(table.unreadable)
            batch = batch.take(integers(row for row in range(len(batch)) if row not in table.unreadable))
        batch = batch.slice(0, self._room_for(len(batch)))
        if not len(batch):
            return
        if table.decimal_mark is None:
            self._root.add(records_of(batch, None, False))
            for column in batch.schema:
                _mark_maps(self._root.member(column.name), column.type)
            return
        self._root.classes[dict] += len(batch)
        columns = {name: self._text_columns.setdefault(name, _TextColumn()) for name in batch.schema.names}
        candidates = [name for name, column in columns.items() if column.as_typed]
        pointed = table.decimal_mark.with_points(batch, table.decimal_mark.numeric_among(batch, candidates))
        for name, column in columns.items():
            column.add(batch.column(name).to_pylist(), pointed.column(name).to_pylist())


def _mark_maps(profile: Profile | None, arrow_type: Any) -> None:
    """An Arrow type says outright what JSON leaves to a guess."""
    from pyarrow import types

    if profile is None or profile.depth >= DEEPEST:
        return
    if types.is_map(arrow_type):
        _mark_maps(profile.become_map(), arrow_type.item_type)
    elif types.is_struct(arrow_type):
        for member in arrow_type:
            _mark_maps(profile.fields.get(member.name), member.type)
    elif types.is_large_list(arrow_type):
        _mark_maps(profile.items, arrow_type.value_type)


def _records_in(chunk: bytes | Oversized | list[Any]) -> list[Any]:
    if isinstance(chunk, bytes):
        return [read_json(line) for line in chunk.split(b"\n") if line.strip()]
    return chunk if isinstance(chunk, list) else [None]
