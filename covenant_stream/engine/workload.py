"""Bounds a batch by the work that it makes: a few bytes of input can break a thousand rules."""

import math
from collections.abc import Callable
from typing import Protocol, Self, TypeVar

MOST_VIOLATIONS = 20_000
"""Of one batch. With their envelopes they take some 20 MB."""


class HeavyBatchError(Exception):
    """Nothing was staged or counted. Offer the same records again, in batches of `fitting`."""

    def __init__(self, fitting: int) -> None:
        super().__init__(f"judge these records {fitting} at a time")
        self.fitting = fitting


class Workload:
    """Counts the violations of a batch that its owner can divide. With no `rows`, there is no limit."""

    def __init__(self, rows: int = 0) -> None:
        self._rows = rows
        self.room: float = MOST_VIOLATIONS if rows > 1 else math.inf

    def spend(self, violations: int, rows_done: int) -> None:
        self.room -= violations
        if self.room < 0:
            raise HeavyBatchError(max(min(rows_done, self._rows) // 2, 1))

    def lift(self) -> None:
        self.room = math.inf


class _Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Self: ...


Sliceable = TypeVar("Sliceable", bound=_Sliceable)


def in_pieces(records: Sliceable, handle: Callable[[Sliceable], object], size: int) -> None:
    """Hands over the records in order, `size` at a time, and fewer wherever that is still too heavy."""
    for start in range(0, len(records), size):
        piece = records[start : start + size]
        try:
            handle(piece)
            continue
        except HeavyBatchError as heavy:
            fitting = heavy.fitting
        # Outside the handler, whose traceback holds all the violations found.
        in_pieces(piece, handle, fitting)
