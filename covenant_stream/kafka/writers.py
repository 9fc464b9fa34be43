"""The two ways to deliver a cycle: acknowledged before its offsets, or in one transaction with them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from covenant_stream.engine.verdict import Headers
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.connection import error_of, is_denial
from covenant_stream.kafka.ports import Checkpoints, Interrupted, OutcomeUnknown, Pending, Refused, Source

Row = tuple[bytes | None, bytes | None, int, int, Headers | None]
"""Value, key, partition (-1: by the key), timestamp (0: now) and headers."""

OpenProducer = Callable[[Mapping[str, Any], Mapping[str, Any]], Any]
"""Makes a `Producer` from default and fixed properties."""

_WAIT_SECONDS = 0.25
_OFFSETS_SECONDS = 10.0
_FULL_QUEUE_WAITS = 200
_DEFAULTS = {
    "partitioner": "murmur2_random",
    "message.max.bytes": 100_000_000,
    "queue.buffering.max.messages": 500_000,
    "retry.backoff.ms": 10,
}
_REFUSALS = {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,
}
_KNOCK_ON = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER}
_RAISED = (KafkaException, SystemError)


def _error_in(failure: BaseException) -> KafkaError:
    """confluent-kafka reports deliveries with a fatal error already raised, which Python wraps."""
    cause: BaseException | None = failure
    while cause is not None and not isinstance(cause, KafkaException):
        cause = cause.__cause__
    if cause is None:
        raise failure
    return error_of(cause)


class Writer(ABC):
    """Any call may raise `Interrupted`. One that raises `UnavailableError` is to be repeated."""

    in_doubt = False
    """Whether a commit is under way that can no longer be taken back."""
    markers = 0
    """The offsets that a commit takes up in each partition it wrote to."""

    def __init__(self, open_producer: OpenProducer, source: Source) -> None:
        self._open_producer = open_producer
        self._source = source
        self._producer: Any = None
        self._undelivered: dict[KafkaError, Message] = {}
        self._batch_bytes = 1_000_000
        self._spent = True

    @abstractmethod
    def reset(self) -> None:
        """Give up whatever has not been committed, and be ready for a cycle. Also the first call."""

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def commit(self, checkpoints: Checkpoints) -> None:
        """Call it after `flush`."""

    def fit_batches(self, max_bytes: int | None) -> None:
        """From the next `reset`, keep batches within a topic's limit, which applies to them as a whole."""
        if max_bytes is not None and (room := max(1, max_bytes - 256)) < self._batch_bytes:
            self._batch_bytes = room
            self._spent = True

    def write(self, topic: str, rows: Iterable[Row]) -> None:
        produce = self._producer.produce
        try:
            for value, key, partition, timestamp, headers in rows:
                try:
                    produce(topic, value, key, partition, None, None, timestamp, headers)
                except BufferError:
                    self._produce_when_room(topic, value, key, partition, None, None, timestamp, headers)
            self._producer.poll(0)
        except _RAISED as failure:
            raise self._diagnose(_error_in(failure), topic) from failure
        self._check_deliveries()

    def flush(self) -> None:
        """Returns once the broker has acknowledged every row."""
        try:
            waiting = self._producer.flush(_WAIT_SECONDS)
        except _RAISED as failure:
            raise self._diagnose(_error_in(failure)) from failure
        self._check_deliveries()
        if waiting:
            raise Pending("waiting for Kafka to acknowledge records")

    def close(self) -> None:
        """Drops whatever is still queued."""
        if self._producer is not None:
            producer, self._producer = self._producer, None
            with suppress(*_RAISED):
                producer.purge(True, True, False)
            with suppress(*_RAISED):
                producer.close()

    def _reopen(self, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
        self.close()
        self._undelivered = {}
        # A built-in, since Python code cannot run while an error is raised: see `_error_in`.
        reports = {"delivery.report.only.error": True, "on_delivery": self._undelivered.setdefault}
        self._producer = self._open_producer(
            {**_DEFAULTS, "batch.size": self._batch_bytes, **defaults},
            {"enable.idempotence": True, **reports, **fixed},
        )
        self._spent = False

    def _produce_when_room(self, *arguments: Any) -> None:
        for _ in range(_FULL_QUEUE_WAITS):
            self._producer.poll(0.05)
            self._check_deliveries()
            with suppress(BufferError):
                self._producer.produce(*arguments)
                return
        raise Interrupted("the producer's queue stays full")

    def _check_deliveries(self) -> None:
        if self._undelivered:
            raise self._diagnose(next(iter(self._undelivered)))

    def _diagnose(self, error: KafkaError, topic: str = "") -> Exception:
        """The first sign of a failure is often an effect; the cause is in a delivery report."""
        for _ in range(2):
            with suppress(*_RAISED):
                self._producer.flush(_WAIT_SECONDS)
        self._spent |= error.fatal()
        if causes := [cause for cause in self._undelivered if cause.code() not in _KNOCK_ON]:
            error, topic = causes[0], self._undelivered[causes[0]].topic() or ""
        if is_denial(error):
            if topic and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                return CovenantError(f"not authorized to write to topic {topic}: grant Write on it")
            return CovenantError(f"not authorized: {error.str()}. Grant the ACLs in docs/guarantees.md")
        if error.code() in _REFUSALS and topic:
            return Refused(topic, error.str().removeprefix("Broker: "))
        return Interrupted(f"writing to topic {topic} failed: {error.str()}" if topic else error.str())


class AtLeastOnce(Writer):
    def reset(self) -> None:
        # Without the gapless guarantee, records behind a refused batch would overtake it.
        self._reopen({"message.timeout.ms": 0}, {"enable.gapless.guarantee": True})

    def begin(self) -> None:
        """Nothing marks the start of a cycle."""

    def commit(self, checkpoints: Checkpoints) -> None:
        self._source.commit(checkpoints)


class ExactlyOnce(Writer):
    markers = 1

    def __init__(self, open_producer: OpenProducer, source: Source, transactional_id: str) -> None:
        super().__init__(open_producer, source)
        self._transactional_id = transactional_id
        self._initialised = self._open = False

    def reset(self) -> None:
        self.in_doubt = False
        if self._open and not self._spent:
            self._abort()
        if self._spent:
            # A new producer under the same id makes the broker settle the old one's transaction.
            self._reopen({"transaction.timeout.ms": 10_000}, {"transactional.id": self._transactional_id})
            self._initialised = self._open = False
        if not self._initialised:
            self._initialise()
        self._undelivered.clear()

    def begin(self) -> None:
        try:
            self._producer.begin_transaction()
        except _RAISED as failure:
            self._spent = True
            raise self._diagnose(_error_in(failure)) from failure
        self._open = True

    def commit(self, checkpoints: Checkpoints) -> None:
        if not self.in_doubt:
            self._send_offsets(checkpoints)
        try:
            self._producer.commit_transaction(_WAIT_SECONDS)
        except _RAISED as failure:
            error = _error_in(failure)
            if error.retriable() and not (error.fatal() or error.txn_requires_abort()):
                self.in_doubt = True
                raise Pending("waiting for Kafka to commit a transaction") from failure
            problem = self._diagnose(error)
            if isinstance(problem, Interrupted) and (self.in_doubt or not error.txn_requires_abort()):
                self._spent = True
                problem = OutcomeUnknown(str(problem))
            self.in_doubt = False
            raise problem from failure
        self.in_doubt = self._open = False

    def close(self) -> None:
        if self._open and not (self._spent or self.in_doubt):
            # Readers would otherwise wait for the transaction to time out.
            with suppress(*_RAISED):
                self._producer.abort_transaction(2.0)
        self._open = False
        super().close()

    def _send_offsets(self, checkpoints: Checkpoints) -> None:
        offsets, membership = self._source.transactional_offsets(checkpoints)
        try:
            self._producer.send_offsets_to_transaction(offsets, membership, _OFFSETS_SECONDS)
        except _RAISED as failure:
            error = _error_in(failure)
            # A request that timed out may yet arrive, and must not land in the next transaction.
            self._spent |= not error.txn_requires_abort()
            raise self._diagnose(error) from failure

    def _abort(self) -> None:
        try:
            self._producer.abort_transaction(_WAIT_SECONDS)
        except _RAISED as failure:
            if _error_in(failure).retriable():
                raise Pending("waiting for Kafka to abort a transaction") from failure
            self._spent = True
        self._open = False

    def _initialise(self) -> None:
        try:
            self._producer.init_transactions(1.0)
        except _RAISED as failure:
            error = _error_in(failure)
            if error.retriable():
                raise Pending("waiting for Kafka's transaction coordinator") from failure
            advice = (
                f"Grant Write on transactional ids prefixed {self._transactional_id.rpartition('.')[0]}"
                if is_denial(error)
                else "Use --delivery at-least-once with this broker"
            )
            raise CovenantError(f"cannot start transactions: {error.str()}. {advice}") from failure
        self._initialised = True
