"""How to reach a cluster, and how to speak of it without showing its secrets."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covenant_stream.config.settings import FILE, fill, setting
from covenant_stream.contract.documents import read_source
from covenant_stream.errors import CovenantError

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

_client_log = logging.getLogger("covenant_stream.librdkafka")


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

    @property
    def chosen(self) -> dict[str, str]:
        """The user's properties, without those that delivery depends on and that we set ourselves."""
        return {
            name: value
            for name, value in self.properties.items()
            if name.removeprefix("topic.") not in _OURS and name != "transactional.id"
        }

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


_VARIABLE_PREFIX = "COVENANT_X_"
_FROM_FILE = ".file"


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    brokers: str | None = setting("HOST:PORT,...", "The Kafka brokers to start from.")
    kafka_config: Path | None = setting(FILE, "A file of librdkafka properties, one NAME=VALUE a line.")


def connection_of(
    settings: Mapping[str, Any],
    defaults: Mapping[str, str] | None = None,
    overrides: Mapping[str, str] | None = None,
) -> Connection:
    """Later wins: `defaults`, --kafka-config, variables, -X, `overrides`."""
    options = fill(ClusterOptions, settings)
    layers = [
        defaults or {},
        _read_properties(options.kafka_config) if options.kafka_config else {},
        _variables(),
        _pairs(("-X", pair) for pair in settings.get("kafka") or ()),
        overrides or {},
    ]
    properties = dict(_resolved(name, value) for layer in layers for name, value in layer.items())
    listed = properties.pop("bootstrap.servers", None)
    if not (brokers := options.brokers or listed):
        raise CovenantError("no Kafka brokers: give them with --brokers HOST:PORT")
    return Connection(brokers, properties)


def read_secret(path: str | Path) -> str:
    """Without the line end that an editor or `echo` leaves."""
    return read_source(path).rstrip("\r\n")


def _resolved(name: str, value: str) -> tuple[str, str]:
    return (name.removesuffix(_FROM_FILE), read_secret(value)) if name.endswith(_FROM_FILE) else (name, value)


def _variables() -> dict[str, str]:
    return {
        name.removeprefix(_VARIABLE_PREFIX).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(_VARIABLE_PREFIX)
    }


def _read_properties(path: Path) -> dict[str, str]:
    lines = enumerate((line.strip() for line in read_source(path).split("\n")), start=1)
    return _pairs((f"{path}:{number}", line) for number, line in lines if line and line[0] not in "#!")


def _pairs(entries: Iterable[tuple[str, str]]) -> dict[str, str]:
    pairs = {}
    for place, entry in entries:
        name, equals, value = entry.partition("=")
        if not equals or len(name.split()) != 1:
            raise CovenantError(f"{place}: write a Kafka property as NAME=VALUE")
        pairs[name.strip()] = value.strip()
    return pairs
