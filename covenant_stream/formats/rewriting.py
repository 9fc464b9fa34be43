"""Shows a payload as JSON text whatever its format, and writes a changed record back in that format."""

from dataclasses import replace
from typing import Any

from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.engine.batch import Batch, Headers, Origins
from covenant_stream.engine.reading import Unreadable, read_json
from covenant_stream.formats.decoders import Decoders
from covenant_stream.formats.wire import KEY_HEADER, PREFIX_BYTES, VALUE_HEADER, Schema, schema_id


class Rewriter:
    """Sees each payload whole, as its own schema has it. Where it cannot, a `ValueError` says why."""

    def __init__(self, options: DecodingOptions) -> None:
        self._decoders = Decoders(replace(options, envelope="none", debezium_type=(), framed_only=False))
        self._decoder = self._decoders.for_model(None)

    def key_as_json(self, key: bytes, headers: Headers) -> bytes:
        """A key that is not framed, or cannot be read, stays as it is."""
        framing = [(VALUE_HEADER, value) for name, value in headers if name == KEY_HEADER]
        record, text = (
            self._read(key, framing) if self._decoder and (framing or key[:1] == b"\0") else (None, key)
        )
        return key if type(record) is Unreadable else text or key

    def as_json(self, payload: bytes, headers: Headers) -> bytes:
        """One line. It is refused unless `rewritten` could give the same bytes back."""
        record, text = self._read(payload, headers)
        if type(record) is Unreadable or text is None:
            raise ValueError("it holds no record that can be read as JSON")
        if framing := self._framing(payload, headers):
            try:
                faithful = (
                    framing[1].type == "JSON"
                    or self.rewritten(payload, headers, read_json(text), text) == payload
                )
            except ValueError:
                faithful = False
            if not faithful:
                name = (
                    "Protobuf"
                    if framing[1].type == "PROTOBUF"
                    else "Avro with a value that JSON cannot carry"
                )
                raise ValueError(f"{name} cannot be written again faithfully")
        # Valid JSON has line ends only between tokens, where spaces mean the same.
        return text.replace(b"\n", b" ").replace(b"\r", b" ")

    def rewritten(self, payload: bytes, headers: Headers, record: Any, text: bytes) -> bytes:
        """`record`, whose JSON is `text`, with the framing and the schema of `payload`."""
        if (framing := self._framing(payload, headers)) is None:
            return text
        prefix, schema = framing
        if schema.type == "JSON":
            return prefix + text
        if schema.type != "AVRO":
            raise ValueError("only Avro and JSON can be written")
        from covenant_stream.formats.avro_writer import write_avro

        return prefix + write_avro(schema, record)

    def _read(self, payload: bytes, headers: Headers) -> tuple[Any, bytes | None]:
        if (decoder := self._decoder) is None:
            return read_json(payload), payload
        decoded = self._decoders.patiently(lambda: decoder(Batch([payload], Origins([0], 0), [headers])))
        return decoded.records[0], decoded.render(0)

    def _framing(self, payload: bytes, headers: Headers) -> tuple[bytes, Schema] | None:
        """The bytes before the record, and its schema."""
        header = dict(headers).get(VALUE_HEADER)
        if self._decoder is None or not (header or payload[:1] == b"\0"):
            return None
        prefix = b"" if header else payload[:PREFIX_BYTES]
        return prefix, self._decoders.schema(schema_id(header or prefix)[0])
