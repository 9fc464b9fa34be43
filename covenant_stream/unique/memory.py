"""The uniqueness window of one process. docs/uniqueness.md gives its rules."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from covenant_stream.contract.model import UniqueWindow
from covenant_stream.engine.batch import Origins
from covenant_stream.unique.changelog_format import load_entry, pack_entries
from covenant_stream.unique.claim_log import ClaimLog
from covenant_stream.unique.duplicates import stage
from covenant_stream.unique.fingerprints import LANE_BITS, LANE_MASK, lane_of
from covenant_stream.unique.window import Claims, Duplicate, Entry

# Work on the whole log waits until one claim in so many has changed, which keeps its cost per claim constant.
_SCAN_SHARE = 8
_SORT_SHARE = 4

_SAMPLES = 9
_NO_PARTITION = -1


class StreamClock:
    """The slowest partition's time. Each has the median of its latest timestamps, to ignore wild ones."""

    def __init__(self) -> None:
        self._recent: defaultdict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_SAMPLES))
        self._times: dict[int, int | None] = {}
        self.idle: set[int] = set()

    def assign(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._times.setdefault(partition, None)

    def revoke(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._recent.pop(partition, None)
            self._times.pop(partition, None)
            self.idle.discard(partition)

    def observe(self, origins: Origins, times: Sequence[int] | None) -> None:
        """`times` is as `Origins.arrivals` gives it."""
        partitions = origins.partitions
        heard = {_NO_PARTITION} if partitions is None else set(partitions)
        self.idle -= heard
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
        busy = [time for partition, time in self._times.items() if partition not in self.idle]
        if not busy:
            # Not the wall clock: a pause in a backfill of old records must not empty the window.
            return max((time for time in self._times.values() if time is not None), default=None)
        known = [time for time in busy if time is not None]
        return min(known) if len(known) == len(busy) else None


class MemoryWindow:
    """A `DurableWindow` that owns a log of claims, and a clock that says when they expire.

    With no limits it checks a file: nothing expires, and blocked records claim their keys too.
    """

    def __init__(self, limits: UniqueWindow | None) -> None:
        self._limits = limits
        self._log = ClaimLog()
        self._clock = StreamClock()
        self._staged = 0
        self._staged_batches: list[tuple[Origins, Sequence[int] | None]] = []
        self._staged_unchecked = 0
        self._hidden: dict[int, int] = {}
        self._newest_expired_ms: int | None = None
        self._added_since_sweep = 0
        self._restored_since_sort = 0
        self._oldest: dict[int, int] = {}
        self._unscanned = 0
        self._dropped_since_scan = 0
        self.evicted_early = 0
        self.not_fully_checked = 0

    @property
    def keys(self) -> int:
        return len(self._log)

    def claim(self, claims: Claims) -> list[Duplicate]:
        if self._hidden and self._replays_hidden(claims.origins):
            self._reveal()
        before, limits = len(self._log), self._limits
        if limits is None:
            duplicates = stage(self._log, claims, None, None, self._hidden)
        else:
            times = claims.origins.arrivals()
            duplicates = stage(self._log, claims, times, limits.duration_ms, self._hidden)
            self._staged_batches.append((claims.origins, times))
            self._staged_unchecked += self._count_unchecked(claims, times, limits)
        added = len(self._log) - before
        self._staged += added
        self._unscanned += added
        return duplicates

    def commit(self) -> None:
        for origins, times in self._staged_batches:
            self._clock.observe(origins, times)
        self.not_fully_checked += self._staged_unchecked
        self._added_since_sweep += self._staged
        self._unstage()
        self._slide()

    def abort(self) -> None:
        if self._staged:
            self._log.drop_newest(self._staged)
            self._forget_oldest_offsets()
            if self._hidden:
                self._reveal()
        self._unstage()

    def configure(self, limits: UniqueWindow) -> None:
        self._limits = limits
        self._slide()

    def staged_entries(self, max_bytes: int) -> list[Entry]:
        if not self._staged:
            return []
        return list(pack_entries(self._log.rows(self._log.end - self._staged, self._log.end), max_bytes))

    def restore(self, partition: int, data: bytes, now_ms: int) -> int:
        if self._staged:
            raise RuntimeError("commit or abort before restoring")
        before = len(self._log)
        last_offset = load_entry(self._log, partition, data, now_ms)
        added = len(self._log) - before
        self._clock.assign([partition])
        self._unscanned += added
        self._restored_since_sort += added
        if self._limits is not None and before + added > self._limits.max_keys:
            self._slide()
        return last_offset

    def assign(self, partitions: list[int]) -> None:
        self._clock.assign(partitions)

    def revoke(self, partitions: list[int]) -> None:
        if self._staged:
            raise RuntimeError("commit or abort before revoking")
        if not partitions:
            return
        self._clock.revoke(partitions)
        lanes = [lane_of(partition) for partition in partitions]
        self._log.keep(lambda stamps: ~np.isin(stamps & LANE_MASK, lanes))
        self._forget_oldest_offsets()

    def advance(self, idle: list[int], now_ms: int) -> None:
        self._clock.idle = set(idle)
        self._slide()

    def oldest_offsets(self) -> Mapping[int, int]:
        """Staged claims count. The answer may trail the window by an eighth of its claims."""
        log = self._log
        if self._dropped_since_scan * _SCAN_SHARE > len(log):
            self._forget_oldest_offsets()
        for rows in log.chunks(max(log.end - self._unscanned, log.start), log.end):
            lanes = rows.stamps & LANE_MASK
            present = np.bincount(lanes).nonzero()[0]
            lowest = np.full(present[-1] + 1, np.iinfo(np.int64).max)
            np.minimum.at(lowest, lanes, rows.offsets)
            for lane, offset in zip(present.tolist(), lowest[present].tolist(), strict=True):
                self._oldest[lane - 1] = min(offset, self._oldest.get(lane - 1, offset))
        self._unscanned = 0
        return dict(self._oldest)

    def _forget_oldest_offsets(self) -> None:
        self._oldest = {}
        self._unscanned = len(self._log)
        self._dropped_since_scan = 0

    def _unstage(self) -> None:
        self._staged = self._staged_unchecked = 0
        self._staged_batches = []

    def _replays_hidden(self, origins: Origins) -> bool:
        """Whether a record comes from before a release whose claims were unlinked."""
        hidden, offsets = self._hidden, origins.offsets
        partitions = [-1] * len(offsets) if origins.partitions is None else origins.partitions
        return any(at <= hidden.get(part + 1, -1) for part, at in zip(partitions, offsets, strict=True))

    def _reveal(self) -> None:
        self._log.reindex()
        self._hidden.clear()

    def _count_unchecked(self, claims: Claims, times: Sequence[int] | None, limits: UniqueWindow) -> int:
        """Records with a key that an expired claim could have matched."""
        if self._newest_expired_ms is None:
            return 0
        reach = self._newest_expired_ms + limits.duration_ms
        if (claims.origins.now_ms if times is None else min(times)) > reach:
            return 0
        keyed = set[int]().union(*(column.indexes for column in claims.columns))
        return len(keyed) if times is None else sum(times[record] <= reach for record in keyed)

    def _slide(self) -> None:
        """Expire and evict. With anything staged it waits for the commit, as an abort would rewind time."""
        limits, log = self._limits, self._log
        if limits is None or self._staged_batches:
            return
        if self._restored_since_sort * _SORT_SHARE > len(log):
            # Partitions are restored one after another, but the oldest claims of them all must go first.
            log.sort_by_time()
            self._restored_since_sort = 0
            self._forget_oldest_offsets()
        time = self._clock.time()
        cutoff = 0 if time is None else max(time - limits.duration_ms, 0) << LANE_BITS
        if cutoff:
            self._expire_oldest(cutoff)
            if self._added_since_sweep * _SCAN_SHARE > len(log):
                self._sweep(cutoff)
        while (excess := len(log) - limits.max_keys) > 0:
            stamps = log.rows(log.start, log.start + excess).stamps
            expired = np.flatnonzero(stamps < cutoff)
            early = int(expired[0]) if len(expired) else excess
            self.evicted_early += early
            self._drop_oldest(early)
            self._expire_oldest(cutoff)

    def _expire_oldest(self, cutoff: int) -> None:
        log = self._log
        while len(log) and log.stamp(log.start) < cutoff:
            stamps = next(log.chunks(log.start, log.end)).stamps
            count = int((stamps >= cutoff).argmax()) or len(stamps)
            self._note_expired(int(stamps[:count].max()))
            self._drop_oldest(count)

    def _sweep(self, cutoff: int) -> None:
        """Expire the claims that are stuck behind a later one, once they are worth a pass over the log."""
        log = self._log
        self._added_since_sweep = count = newest = 0
        for rows in log.chunks(log.start, log.end):
            expired = rows.stamps[rows.stamps < cutoff]
            count += len(expired)
            newest = int(expired.max(initial=newest))
        if count * _SCAN_SHARE > len(log):
            self._note_expired(newest)
            log.keep(lambda stamps: stamps >= cutoff)
            self._forget_oldest_offsets()

    def _note_expired(self, stamp: int) -> None:
        self._newest_expired_ms = max(stamp >> LANE_BITS, self._newest_expired_ms or 0)

    def _drop_oldest(self, count: int) -> None:
        self._log.drop_oldest(count)
        self._dropped_since_scan += count
