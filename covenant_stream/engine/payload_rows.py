"""The read stage for payloads: as JSON, or through a decoder."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from covenant_stream.contract.model import Field, Model
from covenant_stream.engine.batch import Batch, Decoded, DecoderFor, Origins, Oversized, Unwrapper
from covenant_stream.engine.fast.prover import Prover, TextProof
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.reading import Unreadable, bounded, needs_exact_digits, read_json
from covenant_stream.engine.rows import Rows


class _PayloadRows(Rows):
    def __init__(self, batch: Batch | Lines) -> None:
        super().__init__(batch.origins)
        self.batch, self.keys, self.headers = batch, batch.keys, batch.headers

    def _sub_batch(self, indexes: Sequence[int]) -> Batch:
        batch = self.batch
        return (Batch(batch.payloads, batch.origins) if isinstance(batch, Lines) else batch).subset(indexes)

    def is_tombstone(self, index: int) -> bool:
        return self.batch.payloads[index] is None


class JsonRows(_PayloadRows):
    """A row that the prover clears is parsed only if a later stage asks for its values."""

    accelerator = Prover

    def __init__(self, batch: Batch | Lines, exact_digits: bool, keep: bool) -> None:
        """`keep` says that later stages will ask for the records again."""
        super().__init__(batch)
        self._exact_digits, self._keep = exact_digits, keep
        self._records: dict[int, Any] = {}
        self._tombstones: set[int] = set()
        self._projected: list[Any] | None = None
        self._projected_names: set[str] = set()

    def read(self, indexes: Sequence[int]) -> Iterator[tuple[int, Any]]:
        payloads, headers = self.batch.payloads if indexes else (), self.batch.headers
        records, exact_digits, keep = self._records, self._exact_digits, self._keep
        for index in indexes:
            if index in records:
                yield index, records[index]
            elif (payload := payloads[index]) is None:
                self._tombstones.add(index)
            else:
                record = read_json(payload, exact_digits, headers[index] if headers else None)
                if keep or type(record) is Unreadable:
                    records[index] = record
                yield index, record
        self.tombstones = len(self._tombstones)

    def read_roughly(self, indexes: Sequence[int]) -> Iterator[tuple[int, Any]]:
        """As `read`, but long numbers may be rounded, and a row that holds no record gives None."""
        payloads, records = self.batch.payloads, self._records
        keep = self._keep and not self._exact_digits
        for index in indexes:
            payload = payloads[index]
            if payload is None or type(record := read_json(payload, False)) is not dict:
                record = None
            elif keep:
                records[index] = record
            yield index, record

    def project(self, names: Collection[str] | None) -> list[Any]:
        proof = self.proof
        if names is None or not isinstance(proof, TextProof):
            return super().project(names)
        if self._projected is None or not self._projected_names.issuperset(names):
            proof.projector.widen(names)
            self._projected = proof.project(self._exact_digits)
            self._projected_names = set(proof.projector.names)
            for index, record in self.read(proof.unproved):
                self._projected[index] = record
        return self._projected

    def is_unreadable(self, index: int) -> bool:
        """Of a row that has been read."""
        return type(self._records.get(index)) is Unreadable

    def subset(self, indexes: Sequence[int], root: Field) -> "JsonRows":
        rows, parsed = JsonRows(self._sub_batch(indexes), self._exact_digits, self._keep), self._records
        if parsed:
            rows._records = {at: parsed[index] for at, index in enumerate(indexes) if index in parsed}
        return rows

    def drop_blanks(self) -> bool:
        if not (isinstance(self.batch, Lines) and self.batch.drop_blanks(self.unproved)):
            return False
        self.origins, self.count, self.proof = self.batch.origins, len(self.batch.payloads), None
        return True

    def evidence(self, index: int) -> tuple[bytes | Oversized | None, bytes | None]:
        payload = self.batch.payloads[index]
        unreadable = index in self._records and self.is_unreadable(index)
        return (bounded(payload), None) if unreadable else (payload, payload)


class DecodedRows(_PayloadRows):
    def __init__(self, batch: Batch, decoded: Decoded) -> None:
        super().__init__(batch)
        self.decoded = decoded
        self.tombstones = batch.payloads.count(None)
        self.keys = decoded.keys or batch.keys
        self.headers = batch.headers if decoded.headers is None else decoded.headers

    def subset(self, indexes: Sequence[int], root: Field) -> Batch:
        """Still undecoded, since how a value is read can depend on the model."""
        return self._sub_batch(indexes)

    def read(self, indexes: Sequence[int]) -> Iterator[tuple[int, Any]]:
        payloads, records, unjudged = self.batch.payloads, self.decoded.records, set(self.decoded.unjudged)
        return ((at, records[at]) for at in indexes if payloads[at] is not None and at not in unjudged)

    def project(self, names: Collection[str] | None) -> list[Any]:
        return super().project(names) if self.decoded.unjudged else self.decoded.records

    def evidence(self, index: int) -> tuple[bytes | Oversized | None, bytes | None]:
        return bounded(self.batch.payloads[index]), self.decoded.render(index)


class WrappedRows(DecodedRows):
    """JSON events that hold the records. One that is proved is decoded only if a later stage asks."""

    def __init__(self, batch: Batch, unwrapper: Unwrapper, exact_digits: bool, keep: bool) -> None:
        _PayloadRows.__init__(self, batch)
        self.accelerator = _EventProver(unwrapper)
        self.tombstones = batch.payloads.count(None)
        self._batch, self._unwrapper, self._exact_digits, self._keep = batch, unwrapper, exact_digits, keep
        self._is_whole = False

    @cached_property
    def decoded(self) -> Decoded:  # type: ignore[override]
        """First asked for after the prove stage."""
        payloads: list[bytes | None] = [None] * self.count
        for index in self.unproved:
            payloads[index] = self._batch.payloads[index]
        decoded = self._unwrapper(replace(self._batch, payloads=payloads))
        return self._with_proved(decoded) if self._keep else decoded

    def _with_proved(self, decoded: Decoded) -> Decoded:
        if isinstance(self.proof, TextProof) and not self._is_whole:
            self.proof.projector.widen(self._unwrapper.around(Field("any")))
            self._unwrapper.add_proved(decoded, self.proof.project(self._exact_digits), self._batch)
            self._is_whole = True
        return decoded

    def read(self, indexes: Sequence[int]) -> Iterator[tuple[int, Any]]:
        if indexes != self.unproved:
            self._with_proved(self.decoded)
        return super().read(indexes)

    def project(self, names: Collection[str] | None) -> list[Any]:
        self._with_proved(self.decoded)
        return super().project(names)

    def evidence(self, index: int) -> tuple[bytes | Oversized | None, bytes | None]:
        if self.decoded.records[index] is None:
            self._with_proved(self.decoded)
        return super().evidence(index)


@dataclass(frozen=True)
class _EventProver:
    """Makes the prover of a model's events. A judge keeps one prover for all that are equal."""

    unwrapper: Unwrapper

    def __call__(self, model: Model) -> Prover:
        return Prover(Model(model.name, self.unwrapper.around(model.root)))


class OversizedRow(Rows):
    """A line that was too long to hold."""

    is_readable = False

    def __init__(self, origins: Origins, remains: Oversized) -> None:
        super().__init__(origins)
        self._remains = remains

    def subset(self, indexes: Sequence[int], root: Field) -> "OversizedRow":
        return self

    def read(self, indexes: Sequence[int]) -> list[tuple[int, Any]]:
        return [(index, Unreadable.too_long(self._remains.size)) for index in indexes]

    def evidence(self, index: int) -> tuple[Oversized, None]:
        return self._remains, None


class Reader:
    """Turns a batch into rows. All models of a judge share one, so a record is parsed once for them all."""

    def __init__(self, models: Sequence[Model], decoder_for: DecoderFor) -> None:
        self._decoder_for = decoder_for
        self._decoders = {id(model): decoder_for(model) for model in (None, *models)}
        self._needing_digits = {id(model) for model in models if needs_exact_digits(model)}
        self._keep = len(models) > 1 or any(
            model.has_unique_keys
            or model.checks
            or model.quality
            or any(model.sla)
            or model.outer_root.fields
            for model in models
        )

    def read(self, batch: Batch | Lines | Rows, model: Model | None) -> Rows:
        if isinstance(batch, Rows):
            return batch
        if isinstance(batch, Lines) and batch.oversized:
            return OversizedRow(batch.origins, batch.oversized)
        if id(model) not in self._decoders:
            self._decoders[id(model)] = self._decoder_for(model)
        if (decoder := self._decoders[id(model)]) is None:
            return JsonRows(batch, bool(self._needing_digits), self._keep)
        if isinstance(batch, Lines):
            batch.drop_blanks(range(len(batch.payloads)))
            batch = Batch(batch.payloads, batch.origins)
        if isinstance(decoder, Unwrapper) and decoder.is_plain(batch):
            # As the decoder reads for this model, whatever the other models need.
            return WrappedRows(batch, decoder, id(model) in self._needing_digits, self._keep)
        return DecodedRows(batch, decoder(batch))
