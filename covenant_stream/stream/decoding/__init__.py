"""Reads Schema Registry formats and change events into the JSON values that the judge knows."""

from covenant_stream.contract.model import Model
from covenant_stream.engine.verdict import Decoder
from covenant_stream.stream.decoding.options import DecodingOptions

__all__ = ["Decoders", "DecodingOptions"]


class Decoders:
    """Makes the decoder for each model in turn; they all share one cache of schemas."""

    def __init__(self, options: DecodingOptions) -> None:
        self._options = options

    def for_model(self, model: Model | None) -> Decoder | None:
        """None if payloads are plain JSON records. With no model, values are read as their schema has them."""
        return None
