"""A batch as the judge's stages see it, whether it came as JSON text, as decoded values or as columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import repeat
from typing import Any, Protocol

from covenant_stream.contract.model import Field, Model, Steps
from covenant_stream.engine.batch import Batch, Decoded, Headers, Origins, Oversized, picked


class Proof(Protocol):
    """An accelerator's finding: every row but the `unproved` ones certainly keeps the rules on its fields."""

    @property
    def unproved(self) -> Sequence[int]: ...

    def spellings(self, steps: Steps) -> list[bytes | None] | None:
        """Each proved row's value of a field, as its UTF-8 text or its digits, if that is at hand."""


class Accelerator(Protocol):
    """Clears rows more cheaply than the exact check does. It never finds a row bad."""

    def prove(self, rows: Any) -> Proof | None:
        """Takes the kind of `Rows` that named it. None if it was not worth trying."""

    def learn(self, rows: Any, bad: Collection[int]) -> None:
        """Told which of the unproved rows the exact check found bad."""


class Rows(ABC):
    """Gives the stages each row's values, and reads a row only when one of them asks for it."""

    accelerator: Callable[[Model], Accelerator] | None = None
    proof: Proof | None = None
    tombstones = 0
    is_readable = True
    keys: Sequence[Any] | None = None
    headers: Sequence[Headers | None] | None = None
    decoded = Decoded([])
    """What a decoder said of the rows, if one read them."""

    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        self.count = len(origins.offsets)

    @property
    def unproved(self) -> Sequence[int]:
        return self.proof.unproved if self.proof else range(self.count)

    @abstractmethod
    def read(self, indexes: Sequence[int]) -> Iterable[tuple[int, Any]]:
        """These rows' indexes and whole records, without those that have nothing to judge."""

    def project(self, names: Collection[str] | None) -> list[Any]:
        """For each row a record with at least these top-level fields, or None if it has nothing to judge."""
        return list(map(dict(self.read(range(self.count))).get, range(self.count)))

    @abstractmethod
    def evidence(self, index: int) -> tuple[bytes | Oversized | None, bytes | None]:
        """A row's `Verdict.payload` and `Verdict.json`."""

    @abstractmethod
    def subset(self, indexes: Sequence[int], root: Field) -> "Batch | Rows":
        """Some of the rows, to be judged by a model with these fields."""

    def drop_blanks(self) -> bool:
        """Blank lines are not rows. If an unproved row is one, drops them all and says so."""
        return False

    def is_tombstone(self, index: int) -> bool:
        return False


class Values(Rows):
    """Records that are JSON values already (see `natives`)."""

    def __init__(
        self,
        records: Sequence[Any],
        origins: Origins,
        headers: Sequence[Headers | None] | None = None,
        keys: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(origins)
        self._records, self.headers, self.keys = records, headers, keys

    def subset(self, indexes: Sequence[int], root: Field) -> "Values":
        records, headers, keys = (picked(each, indexes) for each in (self._records, self.headers, self.keys))
        return Values(records, self.origins.subset(indexes), headers, keys)

    def read(self, indexes: Sequence[int]) -> Iterable[tuple[int, Any]]:
        return zip(indexes, map(self._records.__getitem__, indexes), strict=True)

    def evidence(self, index: int) -> tuple[None, None]:
        return None, None


def values_at(records: list[Any], keys: Sequence[str]) -> list[Any]:
    """From each record, the value that the keys lead to through objects, or None."""
    for key in keys:
        try:
            records = list(map(dict.get, records, repeat(key)))
        except TypeError:
            records = [value.get(key) if type(value) is dict else None for value in records]
    return records
