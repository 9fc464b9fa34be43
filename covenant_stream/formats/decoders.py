"""Reads Schema Registry formats and change events into the JSON values that the judge knows.

Each format is imported when first needed, so a gate for plain JSON pays for none.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.contract.model import Field, Model
from covenant_stream.engine.batch import Batch, Decoder
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.reading import needs_exact_digits, read_json
from covenant_stream.engine.rows import Rows, Values
from covenant_stream.engine.verdict import Outcome
from covenant_stream.errors import CovenantError, StillAskingError
from covenant_stream.formats.budget import Budget

if TYPE_CHECKING:
    from covenant_stream.formats.wire import Schema

Result = TypeVar("Result")
_WRAPPERS = (
    (b'"after"', {"op", "before", "after"}, "a Debezium change event", "debezium"),
    (b'"payload"', {"schema", "payload"}, "in Kafka Connect's {schema, payload} wrapper", "connect"),
    (b'"specversion"', {"specversion"}, "a structured CloudEvent", "cloudevents"),
)
"""A text that is quick to look for, the keys that settle it, what such a record is, and its envelope."""


class Decoders:
    """Makes the decoder for each model in turn. They share one cache of schemas, and one thread."""

    def __init__(self, options: DecodingOptions) -> None:
        self._options = options
        self._schemas = None
        self._budget = Budget()
        if options.schema_registry:
            from covenant_stream.formats.registry_client import RegistryClient
            from covenant_stream.formats.schema_cache import SchemaCache

            self._schemas = SchemaCache(RegistryClient(options), options.trust_schema_not_found)
        elif options.framed_only:
            raise CovenantError("--framed-only needs --schema-registry")
        if options.debezium_type and not options.has_rows:
            raise CovenantError("--debezium-type needs --envelope debezium or --envelope connect")

    def expect(self, batch: Batch | Lines, divisible: bool) -> None:
        """Call it before judging each batch. A decoder may then turn a `divisible` one away as too heavy."""
        self._budget.open(len(batch.origins.offsets) if divisible else 0)

    def for_model(self, model: Model | None) -> Decoder | None:
        """None if payloads are plain JSON records. With no model, values are as their schema has them."""
        if self._schemas is None and self._options.envelope == "none":
            return None
        values = self._for_values(model)
        if model is None or not _reads_keys(model):
            return values
        keys = self._for_keys(model, model.key)
        return lambda batch: replace(values(batch), keys=keys(batch))

    def _for_values(self, model: Model | None) -> Decoder:
        from covenant_stream.formats.cloudevents import CloudEventDecoder
        from covenant_stream.formats.debezium import ChangeDecoder, ConnectDecoder, JsonChangeDecoder
        from covenant_stream.formats.shape import Shape
        from covenant_stream.formats.value_decoder import ValueDecoder

        options, record = self._options, Shape.of_record(model)
        values = partial(
            ValueDecoder, schemas=self._schemas, budget=self._budget, framed_only=options.framed_only
        )
        match options.envelope:
            case "cloudevents":
                return CloudEventDecoder(values(record), record.exact_digits)
            case "connect":
                row_keys = self._for_keys(model, model.root) if model and model.has_unique_keys else None
                return ConnectDecoder(values(record.as_row()), record.as_row(), options, row_keys)
            case "debezium":
                is_plain = model is not None and self._schemas is None and not options.debezium_type
                decoder = JsonChangeDecoder if is_plain else ChangeDecoder
                return decoder(values(record.in_change_event()), record.as_row(), options)
        return values(record)

    def _for_keys(self, model: Model, field: Field | None) -> Callable[[Batch], Sequence[Any]]:
        from covenant_stream.formats.keys import KeyDecoder
        from covenant_stream.formats.shape import Shape

        shape = Shape(field, needs_exact_digits(model), sql_nulls=self._options.has_rows)
        return KeyDecoder(shape, self._schemas, self._budget, self._options)

    def schema(self, identifier: Any) -> "Schema":
        """Of a payload that has just been read."""
        schema = self._schemas.schema(identifier) if self._schemas else None
        assert schema is not None
        return schema

    def declared_models(self, remarks: list[str]) -> dict[str, list[dict[str, Any]]]:
        """By its full name, each Avro record or Protobuf message of the schemas met so far, as models."""
        if self._schemas is None or self._options.envelope != "none":
            return {}
        from covenant_stream.formats.subjects import models_by_name

        return models_by_name(self._schemas.known(), remarks)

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


def _reads_keys(model: Model) -> bool:
    """A binary key can look framed, so the registry is asked only about keys that a rule reads."""
    if model.key or not model.checks:
        return model.key is not None
    from covenant_stream.contract.expressions import Expression

    return any("key" in Expression(check.expr, model.root, model.outer_root).uses for check in model.checks)


def missing_envelope(batch: Batch | Lines | Rows, outcome: Outcome, models: Sequence[Model]) -> str | None:
    """A warning, if a batch that was judged without `--envelope` has wrapped records.

    It looks only at the first record and the first bad one, so its cost does not grow with the batch.
    """
    samples: list[Any] = [verdict.payload for verdict in outcome.verdicts[:1]]
    if isinstance(batch, Lines):
        samples.append(batch.text[: batch.text.find(b"\n")])
    elif isinstance(batch, Batch):
        samples += batch.payloads[:1]
    elif isinstance(batch, Values) and batch.count:
        samples += dict(batch.read([0])).values()
    marks = [mark for mark, *_ in _WRAPPERS if not any(mark[1:-1].decode() in each.fields for each in models)]
    for sample in samples:
        marked = type(sample) is bytes and any(mark in sample for mark in marks)
        record = read_json(sample, exact_digits=False) if marked else sample
        for _, keys, what, envelope in _WRAPPERS if type(record) is dict else ():
            inner = record.get("payload") if envelope == "debezium" and "schema" in record else record
            if type(inner) is dict and keys <= inner.keys():
                # A contract that declares the wrapper's keys means to judge the wrapper.
                if any(model.fields.keys() & record.keys() & {*keys, "payload", "data"} for model in models):
                    break
                return (
                    f"a record is {what}, so the contract was applied to the wrapper: "
                    f"to judge what is inside, run the gate or the worker with --envelope {envelope}"
                )
    return None
