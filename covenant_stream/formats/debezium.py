"""Finds the row in each Debezium change event, and undoes Kafka Connect's encodings of its columns."""

import base64
import hashlib
import re
from array import array
from collections.abc import Iterable
from typing import Any
from uuid import UUID

import orjson

from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.contract.wording import as_json, quoted
from covenant_stream.engine.batch import Batch, Decoded, Decoder, Headers
from covenant_stream.engine.reading import Unreadable
from covenant_stream.errors import CovenantError
from covenant_stream.formats import scalars
from covenant_stream.formats.scalars import Convert
from covenant_stream.formats.shape import Shape
from covenant_stream.formats.value_decoder import rendered

_CREATE, _READ, _UPDATE, _DELETE, _TRUNCATE, _MESSAGE = "c", "r", "u", "d", "t", "m"
# A changed primary key is a delete and a create. Each has the other's key, and either may be read first.
_NEW_KEY, _OLD_KEY = "__debezium.newkey", "__debezium.oldkey"
_NOT_A_CHANGE = 'not a Debezium change event: it has no "op" of c, r, u, d, t or m'
_NO_ROW = 'the Debezium change event has no row in "after"'

_Columns = dict[str, Convert]
"""Each converter leaves alone a value that is not in its encoding, for the contract to judge as it is."""

_SCALE = re.compile("-?[0-9]{1,4}")
_ISO_STRINGS = (scalars.ISO_DATE, "io.debezium.time.IsoTime", "io.debezium.time.IsoTimestamp")
_FULL_NAMES = {
    spelling.lower(): name
    for name in (*scalars.CONNECT_TIMES, scalars.CONNECT_DECIMAL, scalars.VARIABLE_DECIMAL, *_ISO_STRINGS)
    for spelling in (name, name.rpartition(".")[2])
}


class ChangeDecoder:
    """A `Decoder` that gives each event's row, and says which events replace or release unique keys."""

    def __init__(self, values: Decoder, row: Shape, options: DecodingOptions) -> None:
        self._values = values
        self._row = row
        self._configured = _configured_columns(options.debezium_type, row)
        self._placeholders = _placeholders(options.debezium_placeholder)
        self._described: tuple[Any, _Columns] = (None, self._configured)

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
            wrapped = _is_wrapped(value)
            schema, event = (value["schema"], value["payload"]) if wrapped else (None, value)
            operation = event.get("op") if type(event) is dict else None
            if operation in (_CREATE, _READ, _UPDATE):
                if type(row := event.get("after")) is not dict:
                    rows[index] = Unreadable(_NO_ROW)
                    continue
                if unchanged := self._take_placeholders(row):
                    withheld[index] = unchanged
                rows[index] = _converted(row, self._columns(schema))
                if operation != _CREATE or (headers and _OLD_KEY in dict(headers)):
                    replacing.append(index)
            elif operation == _DELETE:
                rows[index] = _converted(_deleted(event.get("before"), headers), self._columns(schema))
                unjudged.append(index)
                releasing.append(index)
            elif operation in (_TRUNCATE, _MESSAGE) or (wrapped and event is None):
                unjudged.append(index)
            else:
                rows[index] = Unreadable(_NOT_A_CHANGE)

        def render(index: int) -> bytes | None:
            return rendered(rows[index]) if type(rows[index]) is dict else events.render(index)

        return Decoded(rows, unjudged, releasing, replacing, withheld, render)

    def _take_placeholders(self, row: dict[str, Any]) -> list[str]:
        texts, containers = self._placeholders
        unchanged = [
            name
            for name, value in row.items()
            if (value in texts if type(value) is str else type(value) in (list, dict) and value in containers)
            and not self._row.forbids(name)
        ]
        for name in unchanged:
            del row[name]
        return unchanged

    def _columns(self, schema: Any) -> _Columns:
        """An event's own schema outranks the settings. A table's schema seldom changes, so one is kept."""
        fields = schema.get("fields") if type(schema) is dict else None
        if type(fields) is not list:
            return self._configured
        row = next((field for field in fields if type(field) is dict and field.get("field") == "after"), None)
        if row != self._described[0]:
            self._described = (row, self._configured if row is None else _described_columns(row, self._row))
        return self._described[1]


def _is_wrapped(value: Any) -> bool:
    return type(value) is dict and value.keys() == {"schema", "payload"}


def _deleted(before: Any, headers: Headers | None) -> Any:
    """The columns whose values a delete frees. If the row only changed its key, it keeps all the others."""
    new_key = dict(headers).get(_NEW_KEY) if headers else None
    if not new_key or type(before) is not dict:
        return before
    try:
        key = orjson.loads(new_key)
    except orjson.JSONDecodeError:
        return before
    key = key["payload"] if _is_wrapped(key) else key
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


def _described_columns(struct: Any, row: Shape) -> _Columns:
    """From a Connect schema. It came in a record, so it may be any JSON value."""
    fields = struct.get("fields") if type(struct) is dict else None
    return {
        field["field"]: convert
        for field in (fields if type(fields) is list else ())
        if type(field) is dict and type(field.get("field")) is str
        if (convert := _converter(field, row.member(field["field"])))
    }


def _configured_columns(settings: Iterable[str], row: Shape) -> _Columns:
    """From `COLUMN=TYPE` settings."""
    columns = {}
    for setting in settings:
        column, _, written = setting.rpartition("=")
        short_name, colon, scale = written.partition(":")
        name = _FULL_NAMES.get(short_name.lower())
        if not (
            column and name and (_SCALE.fullmatch(scale) if name == scalars.CONNECT_DECIMAL else not colon)
        ):
            raise CovenantError(
                f"--debezium-type {quoted(setting)} is not COLUMN=TYPE, where TYPE is Decimal:SCALE, "
                "VariableScaleDecimal, Date, Time, MicroTime, NanoTime, Timestamp, MicroTimestamp, "
                "NanoTimestamp, IsoDate, IsoTime or IsoTimestamp"
            )
        schema: dict[str, Any] = {"name": name, "parameters": {"scale": scale}}
        shape = row.member(column)
        if shape.item().field is not None:
            schema = {"type": "array", "items": schema}
        if convert := _converter(schema, shape):
            columns[column] = convert
    return columns


def _converted(row: Any, columns: _Columns) -> Any:
    """Changes the row in place."""
    if type(row) is dict:
        for name, convert in columns.items():
            if name in row:
                row[name] = convert(row[name])
    return row


def _converter(schema: Any, shape: Shape) -> Convert | None:
    if type(schema) is not dict:
        return None
    name = str(schema.get("name"))
    if name == scalars.VARIABLE_DECIMAL:
        return scalars.variable_decimal
    if name == scalars.CONNECT_DECIMAL:
        return _decimal(schema.get("parameters"))
    if name == scalars.ISO_DATE and not shape.wants_text:
        return scalars.iso_date
    if (text := scalars.CONNECT_TIMES.get(name)) and not shape.wants_number:
        return lambda value: text(value) if type(value) is int else value
    if item := _converter(schema.get("items"), shape.item()):
        return lambda value: list(map(item, value)) if type(value) is list else value
    if members := _described_columns(schema, shape):
        return lambda value: _converted(value, members)
    return None


def _decimal(parameters: Any) -> Convert | None:
    written = str(parameters.get("scale")) if type(parameters) is dict else ""
    if not _SCALE.fullmatch(written):
        return None
    scale = int(written)
    return lambda value: scalars.scaled_base64(value, scale) if type(value) is str else value
