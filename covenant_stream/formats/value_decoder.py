"""Reads each payload of a batch in whichever format its framing names, or as plain JSON."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from covenant_stream.contract.wording import as_json, printable, quoted
from covenant_stream.engine.batch import Batch, Decoded, Headers
from covenant_stream.engine.reading import MAX_RECORD_BYTES, Unreadable, read_json
from covenant_stream.errors import UnusableSchemaError
from covenant_stream.formats.budget import Budget
from covenant_stream.formats.schema_cache import MAX_SCHEMAS, SchemaCache, SchemaId
from covenant_stream.formats.shape import Shape
from covenant_stream.formats.wire import (
    PREFIX_BYTES,
    VALUE_HEADER,
    MalformedError,
    Reader,
    Readers,
    Schema,
    schema_id,
)

_NAMES = {"AVRO": "Avro", "PROTOBUF": "Protobuf", "JSON": "framed JSON"}
_MAX_HEADER_BYTES = 1024

_ReadersFor = Callable[[bytes | None], Readers]
"""Takes what follows the id in a header, or None for a prefix."""


class _Format(NamedTuple):
    read: Reader
    name: Callable[[bytes, int], str | None]
    start: int
    """Where the record begins in the payload."""
    is_json: bool
    fault: str
    """Goes before the reason why a payload is unreadable."""


def rendered(record: Any) -> bytes:
    return as_json(record).encode()


class ValueDecoder:
    """A `Decoder` for one model. It compiles a reader for each schema that it meets, and keeps it."""

    def __init__(
        self,
        shape: Shape,
        schemas: SchemaCache | None,
        budget: Budget,
        framed_only: bool = False,
        header: str = VALUE_HEADER,
    ) -> None:
        self._header, self._budget = header, budget
        self._shape = shape
        self._schemas = schemas
        self._plain = _Format(*Readers(_refuse_unframed if framed_only else self._read_json), 0, True, "")
        self._compiled: dict[SchemaId, tuple[str, _ReadersFor]] = {}
        self._by_prefix: dict[bytes, _Format] = {}
        self._by_header: dict[bytes, _Format] = {}

    def __call__(self, batch: Batch) -> Decoded:
        if self._schemas is None:
            if batch.headers is None:
                return self._decode_lines(batch.payloads)
            return self._decode(batch)
        for cache in (self._compiled, self._by_prefix, self._by_header):
            if len(cache) > MAX_SCHEMAS:
                cache.clear()
        self._schemas.begin(self)
        while True:
            decoded = self._decode(batch)
            if self._schemas.finish(self):
                return decoded

    def _decode_lines(self, payloads: Sequence[bytes | None]) -> Decoded:
        """With neither a registry nor headers, all is plain JSON."""
        exact_digits = self._shape.exact_digits
        records = [None if payload is None else read_json(payload, exact_digits) for payload in payloads]
        return Decoded(records, render=lambda at: None if type(records[at]) is Unreadable else payloads[at])

    def _decode(self, batch: Batch) -> Decoded:
        payloads, by_prefix, budget = batch.payloads, self._by_prefix, self._budget
        all_headers = batch.headers or [None] * len(payloads)
        records: list[Any] = [None] * len(payloads)
        forms: list[_Format | None] = [None] * len(payloads)
        # Only a reading with no model is used to select one.
        names: list[str | None] | None = [None] * len(payloads) if self._shape.field is None else None
        for index, payload in enumerate(payloads):
            if payload is None:
                continue
            if len(payload) > MAX_RECORD_BYTES:
                records[index] = Unreadable.too_long(len(payload))
                continue
            headers, form = all_headers[index], None
            try:
                form = (not headers and by_prefix.get(payload[:PREFIX_BYTES])) or self._format(
                    payload, headers
                )
                if names:
                    names[index] = form.name(payload, form.start)
                records[index] = form.read(payload, form.start)
                forms[index] = form
            except MalformedError as error:
                records[index] = Unreadable(f"{form.fault if form else ''}{error}")
            if budget.room < 0:
                raise budget.spent(index)
        budget.rows_read += len(payloads)

        def render(index: int) -> bytes | None:
            if (payload := payloads[index]) is None or (form := forms[index]) is None:
                return None
            return payload[form.start :] if form.is_json else rendered(records[index])

        return Decoded(records, render=render, schema_names=names)

    def _format(self, payload: bytes, headers: Headers | None) -> _Format:
        # Of several such headers the last counts, as in Java's deserializers.
        header = dict(headers).get(self._header) if headers else None
        if self._schemas is None:
            if header is None:
                return self._plain
            raise MalformedError(
                "this has Schema Registry framing, which is read only with --schema-registry"
            )
        if header is not None:
            formats, frame = self._by_header, header[:_MAX_HEADER_BYTES]
        elif payload[:1] == b"\0":
            formats, frame = self._by_prefix, payload[:PREFIX_BYTES]
        else:
            return self._plain
        if frame not in formats:
            formats[frame] = self._framed(self._schemas, frame, in_header=header is not None)
        return formats[frame]

    def _framed(self, schemas: SchemaCache, frame: bytes, in_header: bool) -> _Format:
        identifier, end = schema_id(frame)
        if identifier not in self._compiled:
            if (schema := schemas.schema(identifier)) is None:
                raise MalformedError(f"the schema registry has no schema {identifier}")
            try:
                self._compiled[identifier] = (schema.type, self._compile(schema))
            except UnusableSchemaError as error:
                raise schemas.reject(identifier, printable(str(error))) from error
            except RecursionError:
                raise schemas.reject(identifier, "it is nested too deeply") from None
        schema_type, readers_for = self._compiled[identifier]
        fault = f"not valid {_NAMES[schema_type]} for schema {identifier}: "
        if in_header:
            return _Format(*readers_for(frame[end:]), 0, schema_type == "JSON", fault)
        return _Format(*readers_for(None), end, schema_type == "JSON", fault)

    def _compile(self, schema: Schema) -> _ReadersFor:
        if schema.type == "JSON":
            return lambda _: Readers(self._read_json)
        if schema.type == "AVRO":
            from covenant_stream.formats.avro import avro_readers

            readers = avro_readers(schema, self._shape, self._budget)
            return lambda _: readers
        if schema.type == "PROTOBUF":
            from covenant_stream.formats.protobuf import ProtobufReaders

            return ProtobufReaders(schema, self._shape, self._budget).readers_for
        raise UnusableSchemaError(f"its type is {quoted(schema.type)}, not Avro, Protobuf or JSON Schema")

    def _read_json(self, payload: bytes, start: int) -> Any:
        value = read_json(payload[start:], self._shape.exact_digits)
        if type(value) is Unreadable:
            raise MalformedError(
                "it is not JSON" if start and payload[start : start + 1] == b"\0" else value.reason
            )
        return value


def _refuse_unframed(_payload: bytes, _start: int) -> Any:
    raise MalformedError("the record has no Schema Registry framing, which --framed-only asks for")
