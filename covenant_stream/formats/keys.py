"""Reads the keys that a registry framed or Kafka Connect wrote. Any other key stays bytes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.engine.batch import Batch, Headers
from covenant_stream.engine.natives import Opaque
from covenant_stream.engine.reading import Unreadable, read_json
from covenant_stream.formats.budget import Budget
from covenant_stream.formats.columns import configured_columns, converted, converter, unwrapped
from covenant_stream.formats.schema_cache import SchemaCache
from covenant_stream.formats.shape import Shape
from covenant_stream.formats.value_decoder import ValueDecoder
from covenant_stream.formats.wire import KEY_HEADER

KeysOf = Callable[[Batch], Sequence[Any]]


class KeyDecoder:
    """A `KeysOf`. A key that does not fit its schema becomes an `Opaque` that says why."""

    def __init__(
        self, shape: Shape, schemas: SchemaCache | None, budget: Budget, options: DecodingOptions
    ) -> None:
        self._shape, self._from_connect = shape, options.has_rows
        self._framed = ValueDecoder(shape, schemas, budget, header=KEY_HEADER) if schemas else None
        self._configured = configured_columns(options.debezium_type, shape)

    def __call__(self, batch: Batch) -> Sequence[Any]:
        keys: list[Any] = list(batch.keys or ())
        if self._framed and keys:
            framed = list(map(_if_framed, keys, batch.headers or [None] * len(keys)))
            for index, key in enumerate(self._framed(replace(batch, payloads=framed)).records):
                if framed[index] is not None:
                    keys[index] = Opaque(f"<{key.reason}>") if type(key) is Unreadable else key
        return list(map(self._connect_key, keys)) if self._from_connect else keys

    def _connect_key(self, key: Any) -> Any:
        value = read_json(key) if type(key) is bytes else key
        if type(value) is not dict:
            return key
        schema, payload = unwrapped(value)
        if schema is not None:
            convert = converter(schema, self._shape)
            return convert(payload) if convert else payload
        return key if payload is value and self._shape.wants_text else converted(payload, self._configured)


def _if_framed(key: bytes | None, headers: Headers | None) -> bytes | None:
    in_header = headers and dict(headers).get(KEY_HEADER) is not None
    return key if key is not None and (in_header or key[:1] == b"\0") else None
