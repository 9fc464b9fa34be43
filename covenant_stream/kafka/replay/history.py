"""What the raw topic still knows of a dead letter's record: its bytes, and what came after it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_128_digest

from covenant_stream.contract.hashing import sha256
from covenant_stream.dead_letters.envelope import SourcePosition
from covenant_stream.dead_letters.letter import Letter
from covenant_stream.dead_letters.replay_filter import Candidate
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.reader import read_topic, whole_topic
from covenant_stream.kafka.client.records import PartitionOffset

UNVERIFIED = "unverified"
_WORTH_A_SEEK = 20_000
"""A gap of this many offsets costs more to read through than a new reader does."""


def recover(
    cluster: Cluster, raw: str, letters: Collection[tuple[SourcePosition, Letter]]
) -> dict[SourcePosition, Candidate]:
    """The original records, where the topic has them and they are what the envelopes describe."""
    if not letters:
        return {}
    held = whole_topic(cluster, raw)
    wanted = {
        (source.partition, source.offset): (source, letter)
        for source, letter in letters
        if source.offset in held.get(source.partition, ())
    }
    found = {}
    for partition, offsets in _stretches(wanted):
        for records in read_topic(cluster, raw, {partition: offsets}):
            for index in range(len(records)):
                place = records.place(index)
                if place not in wanted or place in records.unreadable_headers:
                    continue
                (source, letter), value = wanted[place], records.values[index]
                timestamp = records.timestamps[index]
                same = letter.sha256 is None or letter.sha256 == sha256(value or b"").hexdigest()
                if same and source.timestamp in (None, timestamp):
                    headers = records.headers[index] or ()
                    found[source] = Candidate(letter, value, records.keys[index], headers, timestamp)
    return found


def _stretches(places: Iterable[PartitionOffset]) -> Iterator[tuple[int, range]]:
    stretches: list[list[int]] = []
    for partition, offset in sorted(places):
        if stretches and stretches[-1][0] == partition and offset - stretches[-1][2] < _WORTH_A_SEEK:
            stretches[-1][2] = offset
        else:
            stretches.append([partition, offset, offset])
    return ((partition, range(first, last + 1)) for partition, first, last in stretches)


class _Occurrence(NamedTuple):
    offset: int
    timestamp: int
    in_raw: bool
    """False if only a dead letter tells of it."""


class LatestValues:
    """Tracks each dead letter's key, so that a replay does not overwrite a newer value with an old one."""

    def __init__(
        self, cluster: Cluster, raw: str, dead_letters: Iterable[tuple[bytes, SourcePosition]]
    ) -> None:
        """`dead_letters` has the key and the source of every dead letter."""
        self._cluster, self._raw = cluster, raw
        self._newest: dict[bytes, dict[int, _Occurrence]] = {}
        self._read: dict[int, int] = defaultdict(int)
        for key, source in dead_letters:
            newest = self._newest.setdefault(xxh3_128_digest(key), {})
            _note(newest, source.partition, _Occurrence(source.offset, source.timestamp or -1, False))

    def catch_up(self) -> None:
        """Read the raw topic to its end. Call it just before each transaction, so that little is missed."""
        ranges = {
            partition: range(max(held.start, self._read[partition]), held.stop)
            for partition, held in whole_topic(self._cluster, self._raw).items()
        }
        for records in read_topic(self._cluster, self._raw, ranges):
            for index, key in enumerate(records.keys):
                if key is not None and (newest := self._newest.get(xxh3_128_digest(key))) is not None:
                    partition, offset = records.place(index)
                    _note(newest, partition, _Occurrence(offset, records.timestamps[index], True))
        self._read.update((partition, offsets.stop) for partition, offsets in ranges.items())

    def objection(self, source: SourcePosition, candidate: Candidate) -> tuple[str, str] | None:
        """A record is safe to send only while the raw topic shows it to be the last of its key."""
        if candidate.key is None:
            return None
        newest = self._newest.get(xxh3_128_digest(candidate.key), {})
        for partition, (offset, timestamp, _) in newest.items():
            # A key moves to another partition when partitions are added.
            if offset > source.offset if partition == source.partition else timestamp >= candidate.timestamp:
                return "superseded", "its key has since had a newer value or a tombstone"
        own = newest.get(source.partition)
        if not (own and own.in_raw and own.offset == source.offset):
            return UNVERIFIED, "the raw topic no longer shows whether its key has had a newer value"
        return None


def _note(newest: dict[int, _Occurrence], partition: int, occurrence: _Occurrence) -> None:
    if partition not in newest or occurrence.offset >= newest[partition].offset:
        newest[partition] = occurrence
