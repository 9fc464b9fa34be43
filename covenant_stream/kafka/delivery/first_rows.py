"""Keeps rows from overtaking a producer's first batch in a partition.

A broker checks sequence numbers only once it has stored a batch from the producer in that partition. If
the first batch fails, it takes the second in its place, whatever `max.in.flight` says.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from confluent_kafka import murmur2

from covenant_stream.kafka.client.records import Outgoing

_TRUSTED_SECONDS = 600.0
"""A broker forgets a producer that is idle in a partition, by default after a day."""


class FirstRows:
    """Lets one row go to each new partition, and holds the rest until Kafka has acknowledged that one.

    It serves one producer. The writer passes all rows through `admit`. While it is `waiting`, the writer
    calls `acknowledged` as soon as nothing is in flight, and sends what that gives back.
    """

    def __init__(self, partition_counts: Mapping[str, int]) -> None:
        """`partition_counts` must have each topic whose rows are placed by key."""
        self._partition_counts = partition_counts
        self._proven: defaultdict[str, set[int]] = defaultdict(set)
        self._in_flight: set[tuple[str, int]] = set()
        self._held: defaultdict[str, list[Outgoing]] = defaultdict(list)
        self._expires_at = 0.0

    @property
    def waiting(self) -> bool:
        return bool(self._in_flight)

    def admit(self, topic: str, rows: Iterable[Outgoing]) -> Iterable[Outgoing]:
        """The rows that may be sent now."""
        all_proven = len(self._proven[topic]) == self._partition_counts.get(topic)
        return rows if all_proven else self._admit_each(topic, rows)

    def _admit_each(self, topic: str, rows: Iterable[Outgoing]) -> Iterator[Outgoing]:
        proven = self._proven[topic]
        for row in rows:
            if row[2] in proven or (partition := self._partition_of(topic, row)) in proven:
                yield row
            elif (topic, partition) in self._in_flight:
                self._held[topic].append(row)
            else:
                self._in_flight.add((topic, partition))
                yield row

    def acknowledged(self) -> Mapping[str, list[Outgoing]]:
        """The rows that were held, by topic."""
        for topic, partition in self._in_flight:
            self._proven[topic].add(partition)
        self._in_flight.clear()
        held, self._held = self._held, defaultdict(list)
        return held

    def expire(self, now: float) -> None:
        if now >= self._expires_at:
            self._proven.clear()
            self._expires_at = now + _TRUSTED_SECONDS

    def _partition_of(self, topic: str, row: Outgoing) -> int:
        _, key, partition, *_ = row
        return partition if partition >= 0 else murmur2(key or b"", self._partition_counts[topic])
