"""The newest dead letters of all sources, within a fixed amount of memory."""

import heapq
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from covenant_stream.config.connection import Connection
from covenant_stream.dead_letters.file_reader import FileTail, Letters
from covenant_stream.dead_letters.letter import Letter, Repeats, Stray
from covenant_stream.dead_letters.masking import Masker, Shown

KEPT_LETTERS = 5000
_KEPT_BYTES = 32 * 1024 * 1024
_IDLE_SECONDS = 0.25
_RECHECK_READS = 20
_ENDLESS = 2**62


class Inbox:
    """Holds the newest dead letters. Each feed's thread calls `add`, and requests call `newest_first`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._letters: dict[int, Letter] = {}
        self._by_age: list[tuple[int, int]] = []
        self._shown: dict[int, Shown] = {}
        self._masker: Masker | None = None
        self._repeats = Repeats()
        self._bytes = self._last_id = 0
        self.unreadable = 0

    def add(self, batch: Letters) -> None:
        with self._lock:
            for letter in batch:
                if isinstance(letter, Stray):
                    self.unreadable += 1
                elif not self._repeats.is_repeat(letter):
                    self._last_id += 1
                    self._letters[self._last_id] = letter
                    self._bytes += len(letter.line)
                    heapq.heappush(self._by_age, (letter.time_ms, self._last_id))
            while len(self._letters) > KEPT_LETTERS or (self._bytes > _KEPT_BYTES and len(self._letters) > 1):
                _, oldest = heapq.heappop(self._by_age)
                self._bytes -= len(self._letters.pop(oldest).line)
                self._shown.pop(oldest, None)

    def newest_first(self, masker: Masker) -> dict[int, Shown]:
        """The masked letters, each under an id that never changes. A new `masker` masks them all again."""
        with self._lock:
            if masker is not self._masker:
                self._masker, self._shown = masker, {}
            for number in self._letters.keys() - self._shown.keys():
                self._shown[number] = masker.show(self._letters[number])
            return {number: self._shown[number] for _, number in sorted(self._by_age, reverse=True)}


class FileFeed:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._tail = FileTail(path, _KEPT_BYTES // 4)

    def batches(self, stopping: threading.Event) -> Iterator[Letters]:
        """Ends when `stopping` is set. After a `CovenantError`, a new call goes on from where this was."""
        while not stopping.is_set():
            batch = self._tail.read()
            yield batch or []
            if batch is None:
                stopping.wait(_IDLE_SECONDS)

    def close(self) -> None:
        self._tail.close()


class TopicFeed:
    """Follows a dead-letter topic. It joins no group and commits nothing."""

    def __init__(self, connection: Connection, topic: str) -> None:
        from covenant_stream.kafka.client.cluster import Cluster

        self.name = f"topic {topic}"
        self._topic = topic
        self._cluster = Cluster(connection, patience=3.0)
        self._next: dict[int, int] = {}

    def batches(self, stopping: threading.Event) -> Iterator[Letters]:
        from covenant_stream.kafka.client.reader import TopicReader, most_recent, whole_topic
        from covenant_stream.kafka.dead_letter_topic import letters_of

        while not stopping.is_set():
            recent = most_recent(whole_topic(self._cluster, self._topic), 2 * KEPT_LETTERS)
            self._next = {number: self._next.get(number, offsets.start) for number, offsets in recent.items()}
            endless = {number: range(start, _ENDLESS) for number, start in self._next.items()}
            with closing(TopicReader(self._cluster, self._topic, endless)) as reader:
                # The reader reports neither a broker that is down nor new partitions, so ask the cluster.
                while not stopping.is_set() and self._cluster.partitions(self._topic) == len(endless):
                    for _ in range(_RECHECK_READS):
                        records = reader.read(seconds=_IDLE_SECONDS)
                        self._next.update(records.ends)
                        yield letters_of(records)
                        if stopping.is_set():
                            break

    def close(self) -> None:
        self._cluster.close()
