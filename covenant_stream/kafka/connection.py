"""How to reach a cluster, and how to speak of it without showing its secrets."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka import msk

Client = TypeVar("Client")

_SECRET_NAME = re.compile(r"password|passphrase|secret|token$|jaas|key\.pem|oauthbearer\.config|user\.info")
_TRUE = ("true", "t", "1")
_FALSE = ("false", "f", "0")
_OURS: Mapping[str, tuple[tuple[str, ...], str]] = {
    "enable.auto.commit": (_FALSE, "offsets would be committed before their records are delivered"),
    "auto.commit.enable": (_FALSE, "offsets would be committed before their records are delivered"),
    "acks": (("all", "-1"), "an acknowledged record could be lost"),
    "request.required.acks": (("all", "-1"), "an acknowledged record could be lost"),
    "enable.idempotence": (_TRUE, "a retry could repeat or reorder records"),
    "enable.gapless.guarantee": ((), "it keeps records in order after a failed write"),
    "delivery.report.only.error": (_TRUE, "the worker follows deliveries itself"),
    "isolation.level": (("read_committed",), "aborted records would be forwarded"),
    "auto.offset.reset": (("earliest", "smallest", "beginning"), "records would be skipped"),
    "enable.partition.eof": (_TRUE, "it tells when a partition has been read to its end"),
    "partition.assignment.strategy": (("cooperative-sticky",), "partitions are handed over one by one"),
    "group.protocol": (("classic",), "the worker supports only the classic group protocol"),
    "group.id": ((), "use --group"),
    "bootstrap.servers": ((), "use --brokers"),
    "metadata.broker.list": ((), "use --brokers"),
}
"""Properties that delivery depends on: the values that agree with ours, and why no other does."""

_MECHANISM_NAMES = ("sasl.mechanism", "sasl.mechanisms")

_METADATA = {"topic.metadata.refresh.interval.ms": 10_000, "metadata.max.age.ms": 900_000}
"""Added partitions are seen at the next refresh. Left alone, the age would be three refreshes, and a client
would forget its topics half a minute into an outage."""

_DENIALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}

_client_log = logging.getLogger("covenant_stream.librdkafka")


def error_of(failure: KafkaException) -> KafkaError:
    error: KafkaError = failure.args[0]
    return error


def is_denial(error: KafkaError) -> bool:
    """Whether an ACL is missing, which no retry mends."""
    return error.code() in _DENIALS


@dataclass(frozen=True)
class Connection:
    brokers: str
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The user's librdkafka properties."""

    def __post_init__(self) -> None:
        for name, value in self.properties.items():
            # librdkafka also takes a topic's properties under this prefix.
            ours = _OURS.get(name.removeprefix("topic."))
            if ours and value.lower() not in ours[0]:
                raise CovenantError(f"the Kafka property {name} cannot be changed: {ours[1]}")

    def open(
        self,
        kind: Callable[[dict[str, Any]], Client],
        defaults: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> Client:
        """A client. The user's properties override `defaults`, but not `fixed`."""
        chosen = {
            name: value
            for name, value in self.properties.items()
            if name.removeprefix("topic.") not in _OURS and name != "transactional.id"
        }
        if self._signer is not None:
            for name in (*_MECHANISM_NAMES, msk.REGION):
                chosen.pop(name, None)
        settings = {
            "client.id": "covenant",
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 2000,
            # Going back to the bootstrap list while all brokers are down often wedges a client for good,
            # and is no sure cure for `stranding`.
            "metadata.recovery.strategy": "none",
            **({} if "topic.metadata.refresh.interval.ms" in chosen else _METADATA),
            **(self._signer.properties if self._signer else {}),
            **(defaults or {}),
            **chosen,
            "bootstrap.servers": self.brokers,
            "logger": self,
            **(fixed or {}),
        }
        if "group.id" in settings:
            settings["group.protocol"] = "classic"
        if "debug" not in chosen:
            settings["log_level"] = 0
        try:
            return kind(settings)
        except KafkaException as failure:
            problem = error_of(failure).str()
            if error_of(failure).code() == KafkaError.SASL_AUTHENTICATION_FAILED:
                raise UnavailableError(f"no token to sign in with: {self.scrub(problem)}") from None
        except (TypeError, ValueError) as failure:
            problem = str(failure)
        for value in chosen.values():
            problem = problem.replace(f'"{value}"', "(hidden)")
        raise CovenantError(f"the Kafka client refuses its properties: {self.scrub(problem)}")

    @cached_property
    def _signer(self) -> msk.Signer | None:
        if not any(self.properties.get(name, "").upper() == msk.MECHANISM for name in _MECHANISM_NAMES):
            return None
        if not self.properties.get(msk.REGION):
            raise CovenantError(f"{msk.MECHANISM} needs the cluster's region: add -X {msk.REGION}=REGION")
        return msk.Signer(self.properties[msk.REGION])

    def scrub(self, text: str) -> str:
        """A client's message, fit to show."""
        for name, value in self.properties.items():
            if value and _SECRET_NAME.search(name):
                text = text.replace(value, "(hidden)")
        return text

    def log(self, _level: int, template: str, *arguments: object) -> None:
        """Takes librdkafka's own log, which is wanted only with `-X debug=...`."""
        if "debug" in self.properties:
            _client_log.info("%s", self.scrub(template % arguments))
