"""One audit of one route."""

import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from covenant_stream.clock import now_ms
from covenant_stream.config.route import Route
from covenant_stream.dead_letters.file_reader import Letters, file_letters
from covenant_stream.dead_letters.letter import Stray
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.audit.balance import PROBLEMS, Balance
from covenant_stream.kafka.audit.digests import Digests, Role
from covenant_stream.kafka.audit.retained_range import RetainedRange
from covenant_stream.kafka.client.clients import error_of, is_denial, open_client
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.reader import READING, Ranges, read_topic, whole_topic
from covenant_stream.kafka.dead_letter_topic import from_topic, topic_letters
from covenant_stream.kafka.delivery.commit_note import CommitNote

_COMMITTED_SECONDS = 60.0


def audit_route(route: Route, group: str, limit: int, allow_duplicates: bool) -> dict[str, Any]:
    """The report, as JSON."""
    with (
        Cluster(route.connection, shared=True) as cluster,
        Cluster(route.output_connection, shared=True) as outputs,
        tempfile.TemporaryDirectory(prefix="covenant-audit-") as folder,
    ):
        audit = _Audit(cluster, outputs, route, group, Path(folder), limit)
        with closing(audit.digests):
            audit.read()
        return audit.report(allow_duplicates)


class _Audit:
    """Fixes the topics' ends when it is made. Call `read`, and then `report`."""

    def __init__(
        self, cluster: Cluster, outputs: Cluster, route: Route, group: str, folder: Path, limit: int
    ) -> None:
        self._cluster, self._outputs, self._route, self._group = cluster, outputs, route, group
        raw, valid = cluster.topic(route.raw), outputs.topic(route.valid)
        # In this order, while workers run: what is committed has its outputs, and each output its raw record.
        self._committed, started = _committed(cluster, group, route.raw, raw.partitions)
        self._valid = whole_topic(outputs, route.valid)
        self._dead = whole_topic(outputs, route.dlq_topic) if route.dlq_topic else {}
        self._letters = self._open_letters()
        held = whole_topic(cluster, route.raw)
        self._raw = {
            number: range(max(each.start, started.get(number, 0)), each.stop) for number, each in held.items()
        }
        self._skipped = {number: range(each.start, self._raw[number].start) for number, each in held.items()}
        offsets = sum(
            len(each) for ranges in (self._raw, self._valid, self._dead) for each in ranges.values()
        )
        self.digests = Digests(folder, offsets, self._raw, self._committed, valid.compacted)
        self._dead_name = route.dlq_topic or str(route.dlq)
        topics = dict.fromkeys(Role, route.raw) | {Role.OUTPUT: route.valid, Role.LETTER: self._dead_name}
        self._balance = Balance(topics, limit, raw.compacted)
        self._notes = [
            *[f"{raw.name} is compacted, so doubled and unexpected records cannot be told"] * raw.compacted,
            *[f"{valid.name} is compacted, so only the last value of each key is due in it"]
            * valid.compacted,
            *[
                f"--start-at skipped offsets {offsets.start} to {offsets[-1]} of partition {number}"
                for number, offsets in self._skipped.items()
                if offsets
            ],
        ]

    def read(self) -> None:
        cluster, route, digests = self._cluster, self._route, self.digests
        for batch in self._letters:
            self._add_letters(batch)
        for records in read_topic(self._outputs, route.valid, self._valid):
            digests.add_outputs(records)
        forgotten_before_ms = self._letters_expired_before()
        for records in read_topic(cluster, route.raw, self._raw):
            digests.add_raw(records, forgotten_before_ms)
        digests.add_latest()

    def report(self, allow_duplicates: bool) -> dict[str, Any]:
        route, balance, counts = self._route, self._balance, self.digests.counts
        raw, valid = (
            _still_held(self._cluster, route.raw, self._raw),
            _still_held(self._outputs, route.valid, self._valid),
        )
        retained = RetainedRange(self.digests.rows, raw, valid, self._letters_complete_from())
        for rows in self.digests.rows.buckets(retained.make_earlier_optional):
            balance.add(rows)
        failing = [problem for problem in PROBLEMS if not (problem == "doubled" and allow_duplicates)]
        return {
            "raw": route.raw,
            "validated": route.valid,
            "dead_letters": self._dead_name,
            "group": self._group,
            "clean": not any(balance.counts[problem] for problem in failing),
            "records": counts["records"],
            "forwarded": balance.counts["forwarded"],
            "blocked": counts["blocked"],
            "skipped": sum(map(len, self._skipped.values())),
            "uncommitted": counts["pending"],
            **{
                name: balance.counts[name]
                for name in ("in_flight", "raw_out_of_range", "outputs_out_of_range")
            },
            **{problem: balance.as_json(problem) for problem in PROBLEMS},
            "partitions": [
                {
                    "partition": partition,
                    "from": min(
                        max(held.start, self._raw[partition].start, int(retained.raw[partition])), end
                    ),
                    "to": end,
                }
                for partition, held in raw.items()
                for end in [max(self._committed.get(partition, 0), held.start)]
            ],
            "notes": self._notes,
        }

    def _open_letters(self) -> Iterable[Letters]:
        route = self._route
        if route.dlq is None:
            return topic_letters(self._outputs, route.outputs[-1], self._dead)
        # Its end is taken with the first batch, which must come before the raw topic's end is.
        batches = file_letters(route.dlq)
        return chain([next(batches)], batches)

    def _add_letters(self, batch: Letters) -> None:
        self.digests.add_letters(from_topic(self._route.raw, batch))
        # A line that a crash tore is written again in full, but nothing tears a Kafka record.
        places = [each.position for each in batch if isinstance(each, Stray)]
        strays = [
            (self._dead_name, partition, offset, 1) for partition, offset in places if partition is not None
        ]
        self._balance.note("unexpected", strays, len(strays))

    def _lost_letters(self) -> list[int]:
        """The raw partitions of which dead letters may have been deleted."""
        trimmed = [partition for partition, offsets in self._dead.items() if offsets.start]
        return trimmed if len(self._dead) == len(self._raw) or not trimmed else list(self._raw)

    def _letters_complete_from(self) -> dict[int, int]:
        firsts = self.digests.first_dead_letter
        return {partition: firsts[partition] for partition in self._lost_letters() if partition in firsts}

    def _letters_expired_before(self) -> int | None:
        """Where no dead letter is left to show how far back they reach, the topic's retention does."""
        if all(partition in self.digests.first_dead_letter for partition in self._lost_letters()):
            return None
        retention_ms = self._outputs.topic(self._dead_name).retention_ms
        self._notes.append(
            f"{self._dead_name} has been emptied: a dead letter deleted before its time is missing"
        )
        return None if retention_ms is None else now_ms() - retention_ms


def _still_held(cluster: Cluster, topic: str, ranges: Ranges) -> Ranges:
    """Retention goes on while the topics are read."""
    return {
        number: range(cluster.bounds(topic, number)[0], offsets.stop) for number, offsets in ranges.items()
    }


def _committed(
    cluster: Cluster, group: str, topic: str, partitions: int
) -> tuple[dict[int, int], dict[int, int]]:
    """Each partition's offset, and where `--start-at` had it begin. Asks without joining the group."""
    asked = [TopicPartition(topic, number) for number in range(partitions)]
    deadline = time.monotonic() + _COMMITTED_SECONDS
    with closing(open_client(cluster.connection, Consumer, fixed={**READING, "group.id": group})) as consumer:
        while True:
            try:
                found = consumer.committed(asked, 1.0)
                break
            except KafkaException as failure:
                # A denial comes as an event, while the call only times out.
                event = consumer.poll(0.1)
                error = (None if event is None else event.error()) or error_of(failure)
            if is_denial(error) or time.monotonic() > deadline:
                cause = "grant Describe on it" if is_denial(error) else cluster.connection.scrub(error.str())
                raise CovenantError(f"cannot read the offsets of group {group}: {cause}")
    committed = {each.partition: each.offset for each in found if each.offset >= 0}
    if not committed:
        raise CovenantError(f"group {group} has committed nothing on topic {topic}: check --group")
    return committed, {each.partition: CommitNote.read(each.metadata).started_at or 0 for each in found}
