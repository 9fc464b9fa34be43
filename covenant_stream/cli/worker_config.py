"""Makes routes of a worker's flags, variables and config file.

The file's keys are the flags' parameters and go through the same types, so a new flag needs nothing here.
"""

import os
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from covenant_stream.cli.distinct_files import require_distinct
from covenant_stream.cli.flags.gate import gate_options
from covenant_stream.cli.kafka_connection import connection_of, read_secret
from covenant_stream.contract.documents import parse_document, read_source
from covenant_stream.contract.findings import ContractError, Finding
from covenant_stream.contract.sections import Section
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.route import Route

FORMAT_VERSION = 1

_OF_THE_PROCESS = ("http", "log_format")
_REFERENCE = re.compile(r"\$(\$?)\{([^}]*)\}")


class WorkerConfig(NamedTuple):
    routes: list[Route]
    http: tuple[str, int] | None
    log_format: str


def load_worker(settings: Mapping[str, Any]) -> WorkerConfig:
    """`settings` are the running command's parameters. It need not have all of the worker's flags.

    Later wins: the flags' defaults, the top of the file, variables and flags, a route's own entry.
    """
    from covenant_stream.cli.commands.worker import command

    options = {option.name: option for option in command.params if option.name}
    defaults = command.make_context("worker", []).params
    given = {name: value for name, value in settings.items() if name in options and _was_given(name)}
    top: dict[str, Any] = {}
    entries: list[dict[str, Any]] = [{}]
    if path := given.get("config"):
        top, entries = _ConfigFile(path, options).read()
    top_properties = top.pop("kafka", None)
    shared = defaults | top | given
    routes = []
    for number, entry in enumerate(entries):
        own_properties = entry.pop("kafka", None)
        try:
            routes.append(_route(shared | entry, top_properties, own_properties))
        except (CovenantError, click.UsageError) as error:
            if not path:
                raise
            raise CovenantError(f"{path}: routes[{number}]: {error}") from error
    _keep_files_apart(routes)
    return WorkerConfig(routes, shared["http"], shared["log_format"])


def _keep_files_apart(routes: Sequence[Route]) -> None:
    """Statistics replace their file, so it must not be one of any other route's either."""
    for route, other in product(routes, repeat=2):
        kept = {"--contract": route.gate.contract, "--trail": route.gate.trail, "--dlq": route.dlq}
        require_distinct({**kept, "--stats": other.stats})


def _was_given(name: str) -> bool:
    context = click.get_current_context(silent=True)
    return context is None or context.get_parameter_source(name) is not ParameterSource.DEFAULT


def _route(
    settings: Mapping[str, Any], defaults: Mapping[str, str] | None, overrides: Mapping[str, str] | None
) -> Route:
    gate = gate_options(settings)
    connection = connection_of(settings, defaults, overrides)
    for name, what in (("from", "raw"), ("to", "validated")):
        if not settings[name]:
            raise CovenantError(f"no {what} topic: give one with --{name} TOPIC")
    same_name = (
        "dlq",
        "dlq_topic",
        "group",
        "commit_interval_ms",
        "create_topics",
        "exit_at_end",
        "unique_store",
        "stats",
    )
    return Route(
        gate=gate,
        connection=connection,
        raw=settings["from"],
        valid=settings["to"],
        exactly_once=settings["delivery"] == "exactly-once",
        **{name: settings[name] for name in same_name},
    )


class _ConfigFile:
    def __init__(self, path: Path, options: Mapping[str, click.Parameter]) -> None:
        self._path = path
        self._options = {name: option for name, option in options.items() if name != "config"}

    def read(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The settings at the top, and those of each route. Every problem is reported at once."""
        findings: list[Finding] = []
        document = parse_document(read_source(self._path), str(self._path), findings)
        if isinstance(document, dict) and "covenant" in document:
            raise CovenantError(f"{self._path} is a contract, not a worker's settings: give it with -c")
        top = Section(
            document if isinstance(document, dict) else None, ["worker", *self._options, "routes"], findings
        )
        if top.whole("worker") not in (None, FORMAT_VERSION):
            top.error("worker", f"this release reads version {FORMAT_VERSION} of the file")
        route_keys = [name for name in self._options if name not in _OF_THE_PROCESS]
        shared = self._settings(top, list(self._options))
        routes = [self._settings(section, route_keys) for section in top.sections("routes", route_keys)]
        if findings:
            raise ContractError(str(self._path), findings)
        return shared, routes or [{}]

    def _settings(self, section: Section, keys: Sequence[str]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for key in filter(section.__contains__, keys):
            try:
                raw = section.raw[key]
                settings[key] = (
                    self._properties(raw) if key == "kafka" else self._convert(self._options[key], raw)
                )
            except click.BadParameter as error:
                section.error(key, error.message)
            except CovenantError as error:
                section.error(key, str(error))
        return settings

    def _properties(self, raw: Any) -> dict[str, str]:
        if not isinstance(raw, dict):
            raise CovenantError("expected Kafka properties as keys and values")
        texts = {name: self._text(value) for name, value in raw.items()}
        return {
            name: str(self._path.parent / text) if name.endswith(".file") else text
            for name, text in texts.items()
        }

    def _convert(self, option: click.Parameter, raw: Any) -> Any:
        if option.multiple:
            return tuple(
                self._convert_one(option, each) for each in (raw if isinstance(raw, list) else [raw])
            )
        if option.name == "brokers" and isinstance(raw, list):
            return ",".join(map(self._text, raw))
        return self._convert_one(option, raw)

    def _convert_one(self, option: click.Parameter, raw: Any) -> Any:
        text = self._text(raw)
        if isinstance(option.type, click.Path):
            text = str(self._path.parent / text)
        return option.type.convert(text, option, None)

    def _text(self, raw: Any) -> str:
        if isinstance(raw, bool):
            return str(raw).lower()
        if not isinstance(raw, str | int | Decimal):
            raise CovenantError("expected a single value")
        return _REFERENCE.sub(self._expand, str(raw))

    def _expand(self, reference: re.Match[str]) -> str:
        """`${NAME}`, `${NAME:-default}` or `${file:PATH}`; `$${` stands for `${`."""
        escaped, body = reference.groups()
        if escaped:
            return reference[0][1:]
        if body.startswith("file:"):
            return read_secret(self._path.parent / body.removeprefix("file:"))
        name, has_default, default = body.partition(":-")
        if has_default:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise CovenantError(f"the variable {name} is not set")
        return os.environ[name]
