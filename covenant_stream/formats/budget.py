"""Bounds a batch by the values that it decodes to: one byte of Avro or Protobuf can stand for hundreds."""

import math

from covenant_stream.engine.workload import HeavyBatchError

MOST_VALUES = 500_000
"""Of one batch, over all the models and versions that read it."""
OBJECT_VALUES = 2
"""What an object counts for beside its fields, as it takes that much more memory."""


class Budget:
    """Readers take the values that they make from `room`. It has no limit until `open` sets one."""

    def __init__(self) -> None:
        self.open(0)

    def open(self, rows: int) -> None:
        """For a batch of so many rows that its owner can divide, or 0 for one that it cannot."""
        self._rows = rows
        self.rows_read = 0
        self.room: float = MOST_VALUES if rows > 1 else math.inf

    def spent(self, rows_read: int) -> HeavyBatchError:
        return HeavyBatchError(max(min(self.rows_read + rows_read, self._rows) // 2, 1))
