"""What a worker asks of a window so that it can keep it in a changelog."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from covenant_stream.engine.window.protocol import Window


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
