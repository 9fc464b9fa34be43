"""Reads dead letters from a topic, with the key and headers of the records that they stand for."""

from collections.abc import Iterator

from covenant_stream.dead_letters.envelope import SourcePosition
from covenant_stream.dead_letters.file_reader import Letters
from covenant_stream.dead_letters.letter import Letter, Position, read_letter
from covenant_stream.engine.batch import Headers
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.reader import Ranges, read_topic
from covenant_stream.kafka.client.records import Records
from covenant_stream.kafka.delivery.dispatch import HEADER_PREFIX


def topic_letters(cluster: Cluster, topic: str, ranges: Ranges | None = None) -> Iterator[Letters]:
    return map(letters_of, read_topic(cluster, topic, ranges))


def letters_of(records: Records) -> Letters:
    batch = list(map(read_letter, records.values, map(Position, records.partitions, records.offsets)))
    for index, letter in enumerate(batch):
        if isinstance(letter, Letter):
            headers = records.headers[index] or ()
            letter.key = records.keys[index]
            letter.headers = [header for header in headers if not header[0].startswith(HEADER_PREFIX)]
            letter.source = letter.source or _source_in(headers)
    return batch


def from_topic(raw: str, batch: Letters) -> list[tuple[SourcePosition, Letter]]:
    """Several routes may share a place for their dead letters."""
    letters = (each for each in batch if isinstance(each, Letter))
    return [(each.source, each) for each in letters if each.source and each.source.topic == raw]


def _source_in(headers: Headers) -> SourcePosition | None:
    """The Rust Covenant names the source in headers only."""
    named = dict(headers)
    topic, partition, offset = (
        named.get(f"{HEADER_PREFIX}source.{part}") or b"" for part in ("topic", "partition", "offset")
    )
    if topic and partition.isdigit() and offset.isdigit() and len(partition) < 10 and len(offset) < 19:
        return SourcePosition(topic.decode(errors="replace"), int(partition), int(offset), None)
    return None
