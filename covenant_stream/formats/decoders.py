"""Reads Schema Registry formats and change events into the JSON values that the judge knows.

Each format is imported when first needed, so a gate for plain JSON pays for none.
"""

from collections.abc import Callable
from typing import TypeVar

from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.contract.model import Model
from covenant_stream.engine.batch import Decoder
from covenant_stream.errors import CovenantError, StillAskingError

Result = TypeVar("Result")


class Decoders:
    """Makes the decoder for each model in turn. They share one cache of schemas, and one thread."""

    def __init__(self, options: DecodingOptions) -> None:
        self._options = options
        self._schemas = None
        if options.schema_registry:
            from covenant_stream.formats.registry_client import RegistryClient
            from covenant_stream.formats.schema_cache import SchemaCache

            self._schemas = SchemaCache(RegistryClient(options), options.trust_schema_not_found)
        elif options.framed_only:
            raise CovenantError("--framed-only needs --schema-registry")
        if options.debezium_type and options.envelope != "debezium":
            raise CovenantError("--debezium-type needs --envelope debezium")

    def for_model(self, model: Model | None) -> Decoder | None:
        """None if payloads are plain JSON records. With no model, values are as their schema has them."""
        options = self._options
        if self._schemas is None and options.envelope == "none":
            return None
        from covenant_stream.formats.debezium import ChangeDecoder
        from covenant_stream.formats.shape import Shape
        from covenant_stream.formats.value_decoder import ValueDecoder

        changes = options.envelope == "debezium"
        shape = Shape.of_change(model) if changes else Shape.of_record(model)
        values = ValueDecoder(shape, self._schemas, options.framed_only)
        return ChangeDecoder(values, shape.member("after"), options) if changes else values

    def patiently(self, attempt: Callable[[], Result]) -> Result:
        """For a caller with nothing else to do: repeats `attempt` until the registry answers or fails.

        Such a caller cannot pause, and makes no dead letters, so it takes the registry's "not found" as true.
        """
        if self._schemas:
            self._schemas.trusted = True
        while True:
            try:
                return attempt()
            except StillAskingError:
                continue
