"""How many records a session takes on at a time."""

from covenant_stream.kafka.delivery.cycle import MAX_CYCLE_BYTES, Cycle
from covenant_stream.kafka.delivery.ports import Clock

SLOW_SECONDS = 2.5
"""Judging a batch or committing a cycle should take less, to fit well within a transaction's timeout."""

_MAX_CYCLE_RECORDS = 50_000
_FIRST_BATCH_RECORDS = 128
_BATCH_SECONDS = 0.5
_LIGHT_CYCLE_BYTES = 256 << 10
"""If a cycle below this size is slow to commit, its size is not the reason."""
_CAUTION_SECONDS = 60.0


class Pace:
    """Keeps batches and cycles small enough to finish in time, and no smaller.

    It owns two limits, in records. The batch limit follows the work that judging takes, and the cycle
    limit follows how commits go. The session asks for `room_in` a cycle, and reports each result.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._batch_limit = _FIRST_BATCH_RECORDS
        self._cycle_limit = _MAX_CYCLE_RECORDS
        self._cautious_until = 0.0
        self.slowed = False
        """Whether a slow commit has ever made cycles smaller."""

    def room_in(self, cycle: Cycle | None) -> int:
        """The most records for the next batch."""
        return min(self._batch_limit, self._cycle_limit - (cycle.count if cycle else 0))

    def is_full(self, cycle: Cycle) -> bool:
        return cycle.count >= self._cycle_limit or cycle.size >= MAX_CYCLE_BYTES

    def judged(self, count: int, seconds: float) -> None:
        if seconds > 2 * _BATCH_SECONDS:
            self._batch_limit = max(int(count * _BATCH_SECONDS / seconds), 1)
        elif count == self._batch_limit and seconds < _BATCH_SECONDS:
            self._batch_limit *= 2

    def too_heavy(self, fitting: int) -> None:
        self._batch_limit = fitting

    def committed(self, cycle: Cycle) -> None:
        now = self._clock.monotonic()
        # A slow batch makes a commit late too, but that is for the batch limit to mend.
        seconds = now - cycle.due_at - cycle.slowest_batch_seconds
        heavy = cycle.size > _LIGHT_CYCLE_BYTES
        if heavy and seconds > SLOW_SECONDS:
            self._shrink_to(int(cycle.count * SLOW_SECONDS / seconds))
            self.slowed = True
        elif cycle.count >= self._cycle_limit:
            # A quota lets bursts through, so one quick commit does not show that twice as much would fit.
            growth = self._cycle_limit // 16 + 1 if heavy and now < self._cautious_until else cycle.count
            self._cycle_limit = min(self._cycle_limit + growth, _MAX_CYCLE_RECORDS)

    def failed(self, cycle: Cycle) -> None:
        self._shrink_to(cycle.count // 16)

    def restart_at_one(self) -> None:
        self._cycle_limit = 1

    def _shrink_to(self, count: int) -> None:
        self._cycle_limit = max(count, 1)
        self._cautious_until = self._clock.monotonic() + _CAUTION_SECONDS
