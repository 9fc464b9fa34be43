"""The raw topic, read as one member of a consumer group."""

import logging
from collections.abc import Callable, Collection
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka.cluster import Cluster
from covenant_stream.kafka.connection import error_of, is_denial
from covenant_stream.kafka.ports import Checkpoint, Checkpoints, Interrupted, Member, Pending
from covenant_stream.kafka.reader import FETCHING, READING, check_read_error, split_events
from covenant_stream.kafka.records import Records

log = logging.getLogger(__name__)

_BATCH_RECORDS = 2000
_GATHER_SECONDS = 0.005
_DEFAULTS = {**FETCHING, "session.timeout.ms": 20_000, "heartbeat.interval.ms": 1000}
_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION)


class GroupSource:
    """Keeps its own positions, and seeks to them after each pause or rebalance."""

    def __init__(self, cluster: Cluster, topic: str, group: str, on_expired: Callable[[int], None]) -> None:
        """`on_expired` is told how many records retention deleted before they were read."""
        self._cluster = cluster
        self._topic = topic
        self._group = group
        self._on_expired = on_expired
        self._next: dict[int, int] = {}
        self._fetching: set[int] = set()
        self._out_of_range: set[int] = set()
        self._rebalanced = self._quiet = False
        self.idle: set[int] = set()
        self.troubled = False
        """Whether the client has complained of its connections. Whoever finds the cluster well clears it."""
        fixed = {
            **READING,
            "group.id": group,
            "auto.offset.reset": "error",
            "partition.assignment.strategy": "cooperative-sticky",
            "error_cb": self._complain,
        }
        self._consumer = cluster.connection.open(Consumer, _DEFAULTS, fixed)

    def join(self, member: Member) -> None:
        def on_assign(_: Consumer, partitions: list[TopicPartition]) -> None:
            # Any explicit offset spares the client a look-up that would race with our seek.
            held = [TopicPartition(self._topic, each.partition, 0) for each in partitions]
            self._consumer.incremental_assign(held)
            self._consumer.pause(held)
            member.assigned(self._note_rebalance("assigned", partitions))

        self._consumer.subscribe(
            [self._topic],
            on_assign=on_assign,
            on_revoke=lambda _, partitions: member.revoked(self._note_rebalance("gave up", partitions)),
            on_lost=lambda _, partitions: member.lost(self._note_rebalance("lost", partitions)),
        )

    def close(self) -> None:
        self._consumer.close()

    def poll(self, seconds: float, flowing: bool) -> Records:
        marks = self._steer(flowing)
        self._rebalanced = False
        # `consume` waits to fill its batch, so a quiet topic is asked for one record, which ends the wait.
        if self._quiet:
            messages = self._consumer.consume(1, seconds)
        else:
            messages = self._consumer.consume(_BATCH_RECORDS, min(seconds, _GATHER_SECONDS))
        self._quiet = not messages and seconds > 0
        messages, events = split_events(messages)
        if self._rebalanced:
            # The batch may hold records from before the rebalance; they are fetched again.
            self._pause()
        records = self._unseen(Records.of(messages))
        self.idle.difference_update(records.ends)
        self._next.update(records.ends)
        for partition, offset in marks.items():
            if partition in self._next:
                records.ends.setdefault(partition, offset)
        for message, error in events:
            self._handle(error, message.partition(), message.offset() or 0, records)
        return records

    def checkpoints(self, partitions: Collection[int]) -> dict[int, Checkpoint]:
        try:
            found = self._consumer.committed(self._named(partitions), 2.0)
            for each in found:
                if each.error is not None:
                    raise KafkaException(each.error)
        except KafkaException as failure:
            self._check_access(error_of(failure))
            raise UnavailableError("waiting for the group's committed offsets") from failure
        return {
            each.partition: Checkpoint(
                each.offset if each.offset >= 0 else self._cluster.bounds(self._topic, each.partition)[0],
                each.metadata or "",
            )
            for each in found
        }

    def start(self, partition: int, offset: int) -> None:
        self._next[partition] = offset

    def stop(self, partitions: Collection[int]) -> None:
        for partition in partitions:
            self._next.pop(partition, None)
        self._pause()

    def commit(self, checkpoints: Checkpoints) -> None:
        try:
            for each in self._consumer.commit(offsets=self._offsets(checkpoints), asynchronous=False):
                if each.error is not None:
                    raise KafkaException(each.error)
        except KafkaException as failure:
            error = error_of(failure)
            self._check_access(error)
            raise UnavailableError(f"waiting for Kafka to commit offsets ({error.str()})") from failure

    def transactional_offsets(self, checkpoints: Checkpoints) -> tuple[Any, Any]:
        membership = self._consumer.consumer_group_metadata()
        # A client that was thrown out forgets its id, and a broker does not fence offsets that carry none.
        if not self._consumer.memberid():
            raise Interrupted("the worker is no longer in its group")
        return self._offsets(checkpoints), membership

    def end(self, partition: int) -> int:
        """Where the partition ends: as last fetched, or else by asking."""
        if partition in self._fetching:
            end = self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition), cached=True)[1]
            return max(end, self._next[partition])
        return self._cluster.bounds(self._topic, partition)[1]

    def _steer(self, flowing: bool) -> dict[int, int]:
        """Pause or resume. Gives the partitions that had to skip ahead, and where to."""
        marks: dict[int, int] = {}
        if not flowing:
            self._pause()
        elif len(self._fetching) < len(self._next):
            try:
                for partition in self._next.keys() - self._fetching:
                    if partition in self._out_of_range:
                        marks[partition] = self._skip_expired(partition)
                    self._resume(partition)
            except UnavailableError as error:
                log.debug("%s: %s", self._topic, error)
        return marks

    def _resume(self, partition: int) -> None:
        position = TopicPartition(self._topic, partition, self._next[partition])
        try:
            self._consumer.seek(position)
            self._consumer.resume([position])
        except KafkaException as failure:
            raise Pending(f"partition {partition} has not started: {error_of(failure).str()}") from failure
        self._fetching.add(partition)

    def _pause(self) -> None:
        if self._fetching:
            self._consumer.pause(self._named(self._fetching))
            self._fetching.clear()
            self.idle.clear()

    def _unseen(self, records: Records) -> Records:
        """Without what the client had fetched before a pause or a seek."""
        firsts = dict(zip(reversed(records.partitions), reversed(records.offsets), strict=True))
        fetching, expected = self._fetching, self._next
        if all(partition in fetching and first >= expected[partition] for partition, first in firsts.items()):
            return records
        places = zip(records.partitions, records.offsets, strict=True)
        return records.where([number in fetching and offset >= expected[number] for number, offset in places])

    def _handle(self, error: KafkaError, partition: int | None, offset: int, records: Records) -> None:
        if error.code() != KafkaError._PARTITION_EOF and error.code() not in _OUT_OF_RANGE:
            check_read_error(error, self._topic)
            self._check_access(error)
            self._complain(error)
        elif partition is None or partition not in self._fetching:
            return
        elif error.code() in _OUT_OF_RANGE:
            self._out_of_range.add(partition)
            self._pause()
        elif offset >= self._next[partition]:
            self.idle.add(partition)
            if offset > self._next[partition]:
                self._next[partition] = records.ends[partition] = offset

    def _skip_expired(self, partition: int) -> int:
        first, end = self._cluster.bounds(self._topic, partition)
        position = self._next[partition]
        if position > end:
            raise CovenantError(
                f"group {self._group} is at offset {position} of {self._topic} partition {partition}, "
                f"which ends at {end}: the topic was truncated or made again. Choose where to go on with: "
                f"kafka-consumer-groups.sh --bootstrap-server {self._cluster.connection.brokers} "
                f"--group {self._group} --topic {self._topic}:{partition} "
                "--reset-offsets --to-earliest --execute"
            )
        if position < first:
            log.error(
                "%s: %d records of partition %d (offsets %d to %d) were deleted before they were judged; "
                "raise the topic's retention or add workers",
                *(self._topic, first - position, partition, position, first - 1),
            )
            self._on_expired(first - position)
            self._next[partition] = first
        self._out_of_range.discard(partition)
        return self._next[partition]

    def _check_access(self, error: KafkaError) -> None:
        if is_denial(error):
            raise CovenantError(
                f"not authorized ({error.str()}): grant Read on group {self._group} and topic {self._topic}"
            )
        if error.code() in (KafkaError.INVALID_SESSION_TIMEOUT, KafkaError.INCONSISTENT_GROUP_PROTOCOL):
            raise CovenantError(
                f"cannot join group {self._group} ({error.str()}): check session.timeout.ms, "
                "and that only covenant workers use the group"
            )

    def _complain(self, _: KafkaError) -> None:
        self.troubled = True

    def _note_rebalance(self, verb: str, partitions: list[TopicPartition]) -> list[int]:
        self._rebalanced = True
        numbers = sorted(each.partition for each in partitions)
        if numbers:
            log.info("%s: %s partitions %s", self._topic, verb, ", ".join(map(str, numbers)))
        return numbers

    def _named(self, partitions: Collection[int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, partition) for partition in partitions]

    def _offsets(self, checkpoints: Checkpoints) -> list[TopicPartition]:
        return [TopicPartition(self._topic, partition, *each) for partition, each in checkpoints.items()]
