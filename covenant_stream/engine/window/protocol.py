"""What the judge asks of a uniqueness window."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from covenant_stream.contract.model import UniqueWindow


class KeyColumn(NamedTuple):
    """One unique key's values across a batch."""

    name: str
    """Stable across reloads and restarts. Equal digests under different names are different keys."""
    digests: bytes
    """One 128-bit digest for each entry of `indexes`, end to end."""
    indexes: Sequence[int]
    """The records of the batch that have this key, ascending. Often a `range`."""
    blocks: bool
    """False under `warn`: a duplicate goes on, and so claims its other keys."""


@dataclass(frozen=True, slots=True)
class Origins:
    """Where each record of a batch came from, and when."""

    offsets: Sequence[int]
    """Kafka offsets, or row numbers in a pipe or file. Often a `range`."""
    now_ms: int
    partitions: Sequence[int] | None = None
    """None outside Kafka."""
    timestamps: Sequence[int] | None = None
    """Milliseconds. None, a negative one or one past `now_ms` means `now_ms`."""


@dataclass(frozen=True, slots=True)
class Claims:
    """A batch's unique keys. The result is as if its records were handled one by one, in order."""

    columns: Sequence[KeyColumn]
    origins: Origins
    barred: Collection[int] = ()
    """Records that are blocked anyway: their keys are looked up but not claimed."""
    releasing: Collection[int] = ()
    """Deletes of a row: never duplicates. An earlier holder of one of their keys loses all its claims."""
    replacing: Collection[int] = ()
    """Updates of a row: they release likewise, and then claim their own keys. Barred ones do neither."""


class Duplicate(NamedTuple):
    record: int
    """Index in the batch."""
    column: int
    """Index in `Claims.columns`."""
    first_partition: int | None
    first_offset: int


class Window(Protocol):
    """Claims are staged by `claim`, seen by later claims, and permanent only after `commit`."""

    def claim(self, claims: Claims) -> list[Duplicate]:
        """Stage the keys of records that go on. May raise `UnavailableError`, having staged nothing."""

    def commit(self) -> None: ...

    def abort(self) -> None: ...

    def configure(self, limits: UniqueWindow) -> None:
        """Take a reloaded contract's limits, keeping the claims."""

    @property
    def keys(self) -> int:
        """How many claims are held."""

    @property
    def evicted_early(self) -> int:
        """Claims dropped for `max_keys` before their time, in total."""

    @property
    def not_fully_checked(self) -> int:
        """Committed records that were older than what the window still held, in total."""
