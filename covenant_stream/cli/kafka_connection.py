"""Gathers Kafka client properties from files, variables and flags. No message shows a value."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from covenant_stream.contract.documents import read_source
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.connection import Connection

_VARIABLE_PREFIX = "COVENANT_X_"
_FROM_FILE = ".file"


def connection_of(
    settings: Mapping[str, Any],
    defaults: Mapping[str, str] | None = None,
    overrides: Mapping[str, str] | None = None,
) -> Connection:
    """From `cluster_flags`. Later wins: `defaults`, --kafka-config, variables, -X, `overrides`."""
    path = settings.get("kafka_config")
    layers = [
        defaults or {},
        _read_properties(path) if path else {},
        _variables(),
        _pairs(("-X", pair) for pair in settings.get("kafka") or ()),
        overrides or {},
    ]
    properties = dict(_resolved(name, value) for layer in layers for name, value in layer.items())
    listed = properties.pop("bootstrap.servers", None)
    if not (brokers := settings.get("brokers") or listed):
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
