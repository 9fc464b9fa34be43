"""The interface of a uniqueness window, which remembers the unique keys that records have claimed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from covenant_stream.contract.model import UniqueWindow
from covenant_stream.engine.batch import Origins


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


class Entry(NamedTuple):
    """One changelog message: packed claims of one source partition, in a versioned format."""

    partition: int
    data: bytes
    last_offset: int
    """The highest source offset among its claims."""


class DurableWindow(Window, Protocol):
    def staged_entries(self, max_bytes: int) -> list[Entry]:
        """What has been staged since the last commit or abort, in order for each partition."""

    def restore(self, partition: int, data: bytes, now_ms: int) -> int:
        """Load one entry as committed claims, with nothing staged, and give its `last_offset`.

        Raises `CovenantError` on a format that this release does not know.
        """

    def assign(self, partitions: list[int]) -> None:
        """These partitions are ours: until they are heard from, or idle, they hold back expiry."""

    def revoke(self, partitions: list[int]) -> None:
        """Drop the claims of these partitions, with nothing staged."""

    def advance(self, idle: list[int], now_ms: int) -> None:
        """Say which partitions have nothing left to read, so that they do not hold back expiry."""

    def oldest_offsets(self) -> Mapping[int, int]:
        """For each partition that has claims, a source offset at or below that of all of them."""
