"""Opens Kafka clients, and reads their errors."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from covenant_stream.config.connection import Connection
from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka.client import msk

Client = TypeVar("Client")

_signer_for = cache(msk.Signer)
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


def error_of(failure: KafkaException) -> KafkaError:
    error: KafkaError = failure.args[0]
    return error


def is_denial(error: KafkaError) -> bool:
    """Whether an ACL is missing, which no retry mends."""
    return error.code() in _DENIALS


def open_client(
    connection: Connection,
    client_class: Callable[[dict[str, Any]], Client],
    defaults: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Client:
    """A client. The user's properties override `defaults`, but not `fixed`."""
    chosen, signer = connection.chosen, _signer(connection)
    if signer is not None:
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
        **(signer.properties if signer else {}),
        **(defaults or {}),
        **chosen,
        "bootstrap.servers": connection.brokers,
        "logger": connection,
        **(fixed or {}),
    }
    if "group.id" in settings:
        settings["group.protocol"] = "classic"
    if "debug" not in chosen:
        settings["log_level"] = 0
    try:
        return client_class(settings)
    except KafkaException as failure:
        problem = error_of(failure).str()
        if error_of(failure).code() == KafkaError.SASL_AUTHENTICATION_FAILED:
            raise UnavailableError(f"no token to sign in with: {connection.scrub(problem)}") from None
    except (TypeError, ValueError) as failure:
        problem = str(failure)
    for value in chosen.values():
        problem = problem.replace(f'"{value}"', "(hidden)")
    raise CovenantError(f"the Kafka client refuses its properties: {connection.scrub(problem)}")


def _signer(connection: Connection) -> msk.Signer | None:
    if not any(connection.properties.get(name, "").upper() == msk.MECHANISM for name in _MECHANISM_NAMES):
        return None
    if not connection.properties.get(msk.REGION):
        raise CovenantError(f"{msk.MECHANISM} needs the cluster's region: add -X {msk.REGION}=REGION")
    return _signer_for(connection.properties[msk.REGION])
