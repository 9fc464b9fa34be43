"""Questions to a cluster about its topics, with errors that say what to do."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka.connection import Connection, error_of, is_denial
from covenant_stream.stream.background import in_background

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

READER_GROUP = "covenant-reader"
"""The client insists on a group, but a reader neither joins it nor commits to it."""

_ADMIN_SECONDS = 4.0
_ABSENT = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)
_ADVICE = {
    KafkaError._AUTHENTICATION: "authentication failed. Check sasl.mechanism and the credentials",
    KafkaError._SSL: "the TLS handshake failed. Check security.protocol and the ssl.* properties",
}


@dataclass(frozen=True)
class Topic:
    """A topic and what it accepts. A limit is None if there is none, or the broker would not tell."""

    name: str
    partitions: int
    max_bytes: int | None = None
    compacted: bool = False
    retention_ms: int | None = None
    max_age_ms: int | None = None
    max_lead_ms: int | None = None
    """How far a record's timestamp may lie behind, and ahead of, the broker's clock."""


class Cluster:
    """A call that gets no answer within `patience` seconds raises `UnavailableError`."""

    def __init__(self, connection: Connection, patience: float = 12.0) -> None:
        self.connection = connection
        self.patience = patience
        self._troubles: dict[int, str] = {}
        self._embedded = False
        self._connect()

    def _connect(self) -> None:
        self._maybe_stranded = False
        self._admin = self.connection.open(AdminClient, fixed={"error_cb": self._note})
        # Only a read_uncommitted client sees past an open transaction to the true end of a log.
        self._offsets = self.connection.open(
            Consumer,
            fixed={
                "group.id": READER_GROUP,
                "enable.auto.commit": False,
                "isolation.level": "read_uncommitted",
            },
        )

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._offsets.close()

    def partitions(self, name: str) -> int:
        """How many the topic has; 0 if it does not exist."""
        return self._ask(lambda: self._count_partitions(name), name)

    def topic(self, name: str, advice: str = "Check the name") -> Topic:
        """A topic that must exist."""
        partitions = self.partitions(name)
        if not partitions:
            raise CovenantError(f"topic {name} does not exist on {self.connection.brokers}. {advice}")
        settings = self._settings(name)

        def limit(key: str) -> int | None:
            value = int(settings.get(key) or -1)
            return value if 0 <= value < 2**62 else None

        stamped_by_broker = settings.get("message.timestamp.type") == "LogAppendTime"
        return Topic(
            name,
            partitions,
            max_bytes=limit("max.message.bytes"),
            compacted="compact" in (settings.get("cleanup.policy") or ""),
            retention_ms=limit("retention.ms"),
            max_age_ms=None if stamped_by_broker else limit("message.timestamp.before.max.ms"),
            max_lead_ms=None if stamped_by_broker else limit("message.timestamp.after.max.ms"),
        )

    def topic_names(self) -> list[str]:
        return list(self._ask(lambda: self._admin.list_topics(timeout=self.patience / 2), "*").topics)

    def topic_id(self, name: str) -> str:
        """What tells a topic from an earlier one of the same name."""

        def describe() -> str:
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=_ADMIN_SECONDS)
            return str(asked[name].result().topic_id)

        return name if self._embedded else self._ask(describe, name)

    def bounds(self, name: str, partition: int) -> tuple[int, int]:
        """The first offset, and the one after the last, open transactions included."""

        def query() -> tuple[int, int]:
            self._offsets.poll(0)
            seconds = min(self.patience, _ADMIN_SECONDS)
            return self._offsets.get_watermark_offsets(TopicPartition(name, partition), seconds)

        return self._ask(query, name)

    def ensure_topic(self, name: str, partitions: int, settings: Mapping[str, str] | None = None) -> None:
        """Create a topic unless it exists. If that is not permitted, the error gives the command."""
        if self.partitions(name):
            return
        if self._embedded:
            creator = self.connection.open(AdminClient, fixed={"allow.auto.create.topics": True})
            self._ask(lambda: creator.list_topics(name, _ADMIN_SECONDS), name)
        else:
            wanted = NewTopic(name, partitions, config=dict(settings or {}))
            options = "".join(f" --config {key}={value}" for key, value in (settings or {}).items())
            asked = self._admin.create_topics([wanted], request_timeout=2 * _ADMIN_SECONDS)
            self._change(asked[name], "create", name, f"--partitions {partitions}{options}")
        self._await_partitions(name, 1)
        log.info("created topic %s", name)

    def grow_topic(self, name: str, partitions: int) -> None:
        asked = self._admin.create_partitions(
            [NewPartitions(name, partitions)], request_timeout=_ADMIN_SECONDS
        )
        self._change(asked[name], "alter", name, f"--partitions {partitions}")
        self._await_partitions(name, partitions)

    def set_retention(self, name: str, retention_ms: int) -> bool:
        """Whether the broker allowed it."""
        entry = ConfigEntry("retention.ms", str(retention_ms), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[entry])
        asked = self._admin.incremental_alter_configs([resource], request_timeout=_ADMIN_SECONDS)
        return asked[resource].exception() is None

    def _count_partitions(self, name: str) -> int:
        metadata = self._admin.list_topics(name, min(self.patience, 2.0))
        # librdkafka's embedded broker leaves admin requests unanswered.
        self._embedded = (metadata.cluster_id or "").startswith("mockCluster")
        topic = metadata.topics[name]
        if topic.error is not None and topic.error.code() not in _ABSENT:
            raise KafkaException(topic.error)
        return len(topic.partitions)

    def _settings(self, name: str) -> dict[str, str | None]:
        """Empty if the broker does not tell: it still has the last word on every record."""
        if self._embedded:
            return {}
        resource = ConfigResource(ResourceType.TOPIC, name)
        answer = self._admin.describe_configs([resource], request_timeout=_ADMIN_SECONDS)[resource]
        return {} if answer.exception() else {key: entry.value for key, entry in answer.result().items()}

    def _change(self, answer: Future[Any], verb: str, name: str, options: str) -> None:
        try:
            answer.result()
        except KafkaException as failure:
            error = error_of(failure)
            # Another worker may have got there first.
            if error.code() not in (KafkaError.TOPIC_ALREADY_EXISTS, KafkaError.INVALID_PARTITIONS):
                kind = UnavailableError if error.code() < 0 else CovenantError
                raise kind(
                    f"cannot {verb} topic {name} ({error.str()}). Have an administrator run: kafka-topics.sh "
                    f"--bootstrap-server {self.connection.brokers} --{verb} --topic {name} {options}"
                ) from failure

    def _await_partitions(self, name: str, count: int) -> None:
        deadline = time.monotonic() + self.patience
        while self.partitions(name) < count:
            if time.monotonic() > deadline:
                raise UnavailableError(f"topic {name} does not have {count} partitions yet")
            time.sleep(0.05)

    def _ask(self, question: Callable[[], Answer], topic: str) -> Answer:
        if self._maybe_stranded:
            in_background(self._offsets.close)
            self._connect()
        deadline = time.monotonic() + self.patience
        self._admin.poll(0)
        while True:
            try:
                answer = question()
            except KafkaException as failure:
                error = error_of(failure)
            else:
                self._troubles.clear()
                return answer
            if is_denial(error):
                raise CovenantError(f"not authorized to describe topic {topic}: grant Describe on it")
            if error.code() == KafkaError.TOPIC_EXCEPTION:
                raise CovenantError(f'"{topic}" is not a valid topic name')
            self._admin.poll(0.05)
            if time.monotonic() > deadline or self._troubles.keys() & _ADVICE.keys():
                # These clients are polled too seldom for a `StrandingWatch`, and new ones cost little.
                self._maybe_stranded = True
                raise UnavailableError(self._explain(error))

    def _explain(self, error: KafkaError) -> str:
        troubles, self._troubles = self._troubles, {}
        code = next((code for code in _ADVICE if code in troubles), next(iter(troubles), None))
        advice = _ADVICE.get(code or 0, "no answer. Check --brokers, the network and security.protocol")
        detail = self.connection.scrub(error.str() if code is None else troubles[code])
        return f"cannot reach Kafka at {self.connection.brokers}: {advice} ({detail})"

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            # In TLS 1.3 a refused client certificate arrives after the handshake, as a transport error.
            code = KafkaError._SSL if "SSL alert" in error.str() else error.code()
            self._troubles[code] = error.str()
