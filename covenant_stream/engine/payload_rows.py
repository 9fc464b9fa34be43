"""The read stage for payloads: as JSON, or through a decoder."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from covenant_stream.engine.batch import Batch, Decoded, Oversized
from covenant_stream.engine.fast.prover import Prover
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.reading import Unreadable, bounded, read_json
from covenant_stream.engine.rows import Rows


class _PayloadRows(Rows):
    def __init__(self, batch: Batch | Lines) -> None:
        super().__init__(batch.origins)
        self.batch = batch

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

    def evidence(self, index: int) -> tuple[bytes | Oversized | None, bytes | None]:
        payload = self.batch.payloads[index]
        return (
            (bounded(payload), None) if type(self._records.get(index)) is Unreadable else (payload, payload)
        )


class DecodedRows(_PayloadRows):
    def __init__(self, batch: Batch, decoded: Decoded) -> None:
        super().__init__(batch)
        self.decoded = decoded
        self.tombstones = batch.payloads.count(None)

    def read(self, indexes: Sequence[int]) -> Iterator[tuple[int, Any]]:
        payloads, records, unjudged = self.batch.payloads, self.decoded.records, set(self.decoded.unjudged)
        return ((at, records[at]) for at in indexes if payloads[at] is not None and at not in unjudged)

    def project(self, names: Collection[str] | None) -> list[Any]:
        return super().project(names) if self.decoded.unjudged else self.decoded.records

    def evidence(self, index: int) -> tuple[bytes | Oversized | None, bytes | None]:
        return bounded(self.batch.payloads[index]), self.decoded.render(index)


class OversizedRow(Rows):
    """A line that was too long to hold."""

    def __init__(self, lines: Lines, remains: Oversized) -> None:
        super().__init__(lines.origins)
        self._remains = remains

    def read(self, indexes: Sequence[int]) -> list[tuple[int, Any]]:
        return [(index, Unreadable.too_long(self._remains.size)) for index in indexes]

    def evidence(self, index: int) -> tuple[Oversized, None]:
        return self._remains, None
