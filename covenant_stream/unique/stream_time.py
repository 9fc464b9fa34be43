"""How far a stream has got in time, going by its slowest partition."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from covenant_stream.engine.batch import Origins

_SAMPLES = 9
_NO_PARTITION = -1


class StreamClock:
    """A partition's time is the median of its latest timestamps, so a few wild ones do not move it."""

    def __init__(self) -> None:
        self._recent: defaultdict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_SAMPLES))
        self._times: dict[int, int | None] = {}
        self._idle: set[int] = set()

    def assign(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._times.setdefault(partition, None)

    def revoke(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._recent.pop(partition, None)
            self._times.pop(partition, None)
            self._idle.discard(partition)

    def set_idle(self, partitions: Iterable[int]) -> None:
        self._idle = set(partitions)

    def observe(self, origins: Origins, times: Sequence[int] | None) -> None:
        """`times` is as `record_times` gives it."""
        partitions = origins.partitions
        heard = {_NO_PARTITION} if partitions is None else set(partitions)
        self._idle -= heard
        if times is None:
            self._times.update(dict.fromkeys(heard, origins.now_ms))
            return
        recent = self._recent
        if partitions is None or len(heard) == 1:
            recent[min(heard)].extend(times[-_SAMPLES:])
        else:
            for partition, time in zip(partitions, times, strict=True):
                recent[partition].append(time)
        for partition in heard:
            samples = sorted(recent[partition])
            self._times[partition] = samples[(len(samples) - 1) // 2] if len(samples) > 1 else None

    def time(self) -> int | None:
        """None while a partition with records to read has not shown where it is."""
        busy = [time for partition, time in self._times.items() if partition not in self._idle]
        if not busy:
            # Not the wall clock: a pause in a backfill of old records must not empty the window.
            return max((time for time in self._times.values() if time is not None), default=None)
        known = [time for time in busy if time is not None]
        return min(known) if len(known) == len(busy) else None
