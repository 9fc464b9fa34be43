"""Finds the row in each Debezium change event or Kafka Connect record, and what became of that row."""

import base64
import hashlib
import logging
import re
from abc import ABC, abstractmethod
from array import array
from dataclasses import replace
from functools import cached_property
from typing import Any
from uuid import UUID

from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.contract.model import Field
from covenant_stream.contract.rules.allowed import Allowed
from covenant_stream.contract.types import FIELD_TYPES
from covenant_stream.contract.wording import as_json, quoted
from covenant_stream.engine.batch import Batch, Decoded, Decoder, Headers, Unwrapper
from covenant_stream.engine.reading import Unreadable, read_json
from covenant_stream.errors import CovenantError
from covenant_stream.formats import scalars
from covenant_stream.formats.columns import (
    Columns,
    configured_columns,
    converted,
    described_columns,
    unwrapped,
)
from covenant_stream.formats.keys import KeysOf
from covenant_stream.formats.shape import Shape
from covenant_stream.formats.value_decoder import rendered
from covenant_stream.formats.wire import VALUE_HEADER

log = logging.getLogger(__name__)

_CREATE, _READ, _UPDATE, _DELETE, _TRUNCATE, _MESSAGE = "c", "r", "u", "d", "t", "m"
# A changed primary key is a delete and a create. Each has the other's key, and either may be read first.
_NEW_KEY, _OLD_KEY = "__debezium.newkey", "__debezium.oldkey"
_NOT_A_CHANGE = 'not a Debezium change event: it has no "op" of c, r, u, d, t or m'
_NO_ROW = 'the Debezium change event has no row in "after"'

_Change = tuple[str, Any, Any]
"""The operation, the row or an `Unreadable`, and the row's Connect schema if it has one."""
_NO_CHANGE: _Change = (_MESSAGE, None, None)


class _RowDecoder(ABC):
    """A `Decoder` that gives each record's row, and says which records replace or release unique keys."""

    def __init__(self, values: Decoder, row: Shape, options: DecodingOptions) -> None:
        self._values = values
        self._row = row
        self._configured = configured_columns(options.debezium_type, row)
        self._placeholders = _placeholders(options.debezium_placeholder)
        self._described: tuple[Any, Columns] = (None, self._configured)

    def __call__(self, batch: Batch) -> Decoded:
        events = self._values(batch)
        rows: list[Any] = [None] * len(events.records)
        withheld = {}
        unjudged, releasing, replacing = [], [], []
        for index, value in enumerate(events.records):
            if batch.payloads[index] is None or type(value) is Unreadable:
                rows[index] = value
                continue
            headers = batch.headers[index] if batch.headers else None
            operation, row, schema = self._change(value, headers)
            if operation == _DELETE:
                row = _deleted(row, headers)
                unjudged.append(index)
                releasing.append(index)
            elif operation == _MESSAGE:
                unjudged.append(index)
            elif type(row) is dict:
                if unchanged := self._take_placeholders(row):
                    withheld[index] = unchanged
                if _replaces(operation, headers):
                    replacing.append(index)
            rows[index] = converted(row, self._columns(schema)) if schema or self._configured else row

        def render(index: int) -> bytes | None:
            return rendered(rows[index]) if type(rows[index]) is dict else events.render(index)

        return Decoded(rows, unjudged, releasing, replacing, withheld, render, events.schema_names)

    @abstractmethod
    def _change(self, value: Any, headers: Headers | None) -> _Change: ...

    def _take_placeholders(self, row: dict[str, Any]) -> list[str]:
        texts, containers = self._placeholders
        try:
            if texts.isdisjoint(row.values()):
                return []
        except TypeError:
            pass  # A column holds an array or an object, which cannot be hashed.
        unchanged = [
            name
            for name, value in row.items()
            if (value in texts if type(value) is str else type(value) in (list, dict) and value in containers)
            and not self._row.forbids(name)
        ]
        for name in unchanged:
            del row[name]
        return unchanged

    def _columns(self, schema: Any) -> Columns:
        """A record's own schema outranks the settings. A table's schema seldom changes, so one is kept."""
        if schema is None:
            return self._configured
        if schema != self._described[0]:
            self._described = (schema, described_columns(schema, self._row))
        return self._described[1]


class ChangeDecoder(_RowDecoder):
    """For Debezium's change events."""

    def _change(self, value: Any, headers: Headers | None) -> _Change:
        schema, event = unwrapped(value)
        operation = event.get("op") if type(event) is dict else None
        if operation in (_CREATE, _READ, _UPDATE):
            row = event.get("after")
            return (
                operation,
                row if type(row) is dict else Unreadable(_NO_ROW),
                _of_row(schema) if schema else None,
            )
        if operation == _DELETE:
            return operation, event.get("before"), _of_row(schema)
        if operation in (_TRUNCATE, _MESSAGE) or (event is None and value is not None):
            return _NO_CHANGE
        return _CREATE, Unreadable(_NOT_A_CHANGE), None


class JsonChangeDecoder(ChangeDecoder, Unwrapper):
    """For change events that are all JSON, with no column to convert."""

    def around(self, record: Field) -> dict[str, Field]:
        has_a_row = Allowed([_CREATE, _READ, _UPDATE], FIELD_TYPES["string"], {})
        return {
            "op": Field("string", required=True, rules=(has_a_row,)),
            "after": replace(record, required=True),
        }

    def is_plain(self, batch: Batch) -> bool:
        names = {name for headers in filter(None, batch.headers or ()) for name, _ in headers}
        text = b"".join(filter(None, batch.payloads))
        return VALUE_HEADER not in names and not self._may_hold_a_placeholder(text)

    def _may_hold_a_placeholder(self, text: bytes) -> bool:
        """An escape could hide one, and an array has many spellings. A single byte is quickest to find."""
        return (
            any(mark in text for mark in self._text_marks)
            or (b"\\" in text and (rb"\u" in text or rb"\/" in text))
            or (b"[" in text and self._array_start.search(text) is not None)
        )

    @cached_property
    def _text_marks(self) -> list[bytes]:
        marks = {as_json(each).encode().strip(b'"') for each in self._placeholders[0]}
        return [mark for mark in marks if not any(other in mark for other in marks - {mark})]

    @cached_property
    def _array_start(self) -> re.Pattern[bytes]:
        firsts = [each[0] for each in self._placeholders[1] if type(each) is list and each]
        texts = [re.escape(as_json(first).encode()) for first in firsts if type(first) is str]
        return re.compile(rb"\[\s*+(?:%b)" % b"|".join([rb"[-0-9]", *texts]))

    def add_proved(self, decoded: Decoded, events: list[Any], batch: Batch) -> None:
        replacing, headers = list(decoded.replacing), batch.headers or [None] * len(events)
        for index, event in enumerate(events):
            if event:
                decoded.records[index] = event["after"]
                if _replaces(event["op"], headers[index]):
                    replacing.append(index)
        decoded.replacing = replacing


class ConnectDecoder(_RowDecoder):
    """For Kafka Connect's rows, which include the change events that `ExtractNewRecordState` flattened."""

    def __init__(
        self, values: Decoder, row: Shape, options: DecodingOptions, row_keys: KeysOf | None
    ) -> None:
        """`row_keys` is given if the model has unique keys, which a tombstone must free."""
        super().__init__(values, row, options)
        self._row_keys = row_keys
        self._must_warn = row_keys is not None

    def __call__(self, batch: Batch) -> Decoded:
        decoded = super().__call__(batch)
        if self._row_keys and batch.keys and None in batch.payloads:
            keys = [
                key if value is None else None for key, value in zip(batch.keys, batch.payloads, strict=True)
            ]
            deletes = []
            for index, key in enumerate(self._row_keys(replace(batch, keys=keys))):
                if type(key) is dict:
                    decoded.records[index] = key
                    deletes.append(index)
            decoded.unjudged = [*decoded.unjudged, *deletes]
            decoded.releasing = [*decoded.releasing, *deletes]
        return decoded

    def _change(self, value: Any, headers: Headers | None) -> _Change:
        schema, row = unwrapped(value)
        if type(row) is not dict:
            return _NO_CHANGE if row is None and value is not None else (_CREATE, row, None)
        header = dict(headers).get("__op") if headers else None
        operation = header.strip(b'"').decode(errors="replace") if header else row.get("__op")
        if operation == _DELETE or row.get("__deleted") in ("true", True):
            return _DELETE, row, schema
        if operation is None and self._must_warn:
            self._must_warn = False
            log.warning(
                "a row without __op may be an update, so it is never blocked as a duplicate: "
                "to tell inserts apart, give ExtractNewRecordState add.headers=op"
            )
        return _CREATE if operation == _CREATE else _UPDATE, row, schema


def _replaces(operation: str, headers: Headers | None) -> bool:
    return operation != _CREATE or bool(headers and _OLD_KEY in dict(headers))


def _of_row(schema: Any) -> Any:
    """The part of a change event's schema that describes its row."""
    fields = schema.get("fields") if type(schema) is dict else None
    for field in fields if type(fields) is list else ():
        if type(field) is dict and field.get("field") == "after":
            return field
    return None


def _deleted(before: Any, headers: Headers | None) -> Any:
    """The columns whose values a delete frees. If the row only changed its key, it keeps all the others."""
    new_key = dict(headers).get(_NEW_KEY) if headers else None
    if not new_key or type(before) is not dict:
        return before
    _, key = unwrapped(read_json(new_key))
    if type(key) is not dict:
        return before
    return {name: value for name, value in before.items() if name in key} or before


def _placeholders(setting: str) -> tuple[frozenset[str], list[Any]]:
    """The placeholder as each type of column carries it: text, bytes, hstore, and arrays."""
    if not setting.startswith("hex:"):
        data = setting.encode(errors="surrogateescape")
    elif re.fullmatch("hex:([0-9a-fA-F]{2})+", setting):
        data = bytes.fromhex(setting.removeprefix("hex:"))
    else:
        raise CovenantError(f"--debezium-placeholder {quoted(setting)} needs pairs of hex digits after hex:")
    text = data.decode(errors="replace")
    # One for each `binary.handling.mode`.
    spellings = [text, scalars.base64_text(data), base64.urlsafe_b64encode(data).decode(), data.hex()]
    as_uuid = str(UUID(bytes=hashlib.md5(data, usedforsecurity=False).digest(), version=3))
    signed_bytes = array("b", data).tolist()
    containers = [*([each] for each in {*spellings, as_uuid}), signed_bytes, {text: text}]
    return frozenset({*spellings, as_json({text: text})}), containers
