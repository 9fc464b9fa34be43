"""Makes a worker's routes from its flags, its variables and its config file."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any

from covenant_stream.config.connection import ClusterOptions, connection_of, read_secret
from covenant_stream.config.distinct_files import require_distinct
from covenant_stream.config.gate import GateOptions
from covenant_stream.config.route import Route
from covenant_stream.config.settings import ADDRESS, FILE, Setting, choice, fill, setting, settings_of
from covenant_stream.contract.documents import parse_document, read_source
from covenant_stream.contract.findings import ContractError, Finding
from covenant_stream.contract.sections import Section
from covenant_stream.errors import CovenantError

FORMAT_VERSION = 1

_REFERENCE = re.compile(r"\$(\$?)\{([^}]*)\}")


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """The routes, and the settings that belong to the process as a whole."""

    routes: list[Route]
    http: tuple[str, int] | None = setting(
        ADDRESS, "Where to serve /metrics, /healthz and /readyz, or off.", "127.0.0.1:9464"
    )
    log_format: str = setting(choice("text", "json"), "Log format.", "text")


def load_worker(given: Mapping[str, Any]) -> WorkerConfig:
    """`given` has the parsed values that flags and variables supplied, by their keys.

    Later wins: the defaults, the top of the file, `given`, a route's own entry.
    """
    top: dict[str, Any] = {}
    entries: list[dict[str, Any]] = [{}]
    if path := given.get("config"):
        top, entries = _ConfigFile(path).read()
    top_properties = top.pop("kafka", None)
    shared = top | dict(given)
    routes = []
    for number, entry in enumerate(entries):
        own_properties = entry.pop("kafka", None)
        try:
            values = shared | entry
            gate, connection = (
                fill(GateOptions, values),
                connection_of(values, top_properties, own_properties),
            )
            routes.append(fill(Route, values, gate=gate, connection=connection))
        except CovenantError as error:
            if not path:
                raise
            raise CovenantError(f"{path}: routes[{number}]: {error}") from error
    # Statistics replace their file, so it must not be one of any other route's either.
    for route, other in product(routes, repeat=2):
        kept = {"--contract": route.gate.contract, "--trail": route.gate.trail, "--dlq": route.dlq}
        require_distinct({**kept, "--stats": other.stats})
    return fill(WorkerConfig, shared, routes=routes)


def chosen_routes(given: Mapping[str, Any]) -> list[Route]:
    """For commands other than the worker, to which `--from` picks one of a config file's routes."""
    routes = load_worker(given).routes
    chosen = [route for route in routes if given.get("from") in (None, route.raw)]
    if not chosen:
        known = ", ".join(route.raw for route in routes)
        raise CovenantError(f"{given['config']} has no route from {given['from']}; it has: {known}")
    return chosen


class _ConfigFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        declared = settings_of(GateOptions, ClusterOptions, Route, WorkerConfig).values()
        self._declared = {each.key: each for each in declared}

    def read(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The settings at the top, and those of each route. Every problem is reported at once."""
        findings: list[Finding] = []
        document = parse_document(read_source(self._path), str(self._path), findings)
        if isinstance(document, dict) and "covenant" in document:
            raise CovenantError(f"{self._path} is a contract, not a worker's settings: give it with -c")
        keys = [*self._declared, "kafka"]
        top = Section(document if isinstance(document, dict) else None, ["worker", *keys, "routes"], findings)
        if top.whole("worker") not in (None, FORMAT_VERSION):
            top.error("worker", f"this release reads version {FORMAT_VERSION} of the file")
        route_keys = [key for key in keys if key not in settings_of(WorkerConfig)]
        shared = self._values(top, keys)
        routes = [self._values(section, route_keys) for section in top.sections("routes", route_keys)]
        if findings:
            raise ContractError(str(self._path), findings)
        return shared, routes or [{}]

    def _values(self, section: Section, keys: Sequence[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key in filter(section.__contains__, keys):
            try:
                raw = section.raw[key]
                values[key] = (
                    self._properties(raw) if key == "kafka" else self._value(self._declared[key], raw)
                )
            except (ValueError, CovenantError) as error:
                section.error(key, str(error))
        return values

    def _properties(self, raw: Any) -> dict[str, str]:
        if not isinstance(raw, dict):
            raise CovenantError("expected Kafka properties as keys and values")
        texts = {name: self._text(value) for name, value in raw.items()}
        return {
            name: str(self._path.parent / text) if name.endswith(".file") else text
            for name, text in texts.items()
        }

    def _value(self, declared: Setting, raw: Any) -> Any:
        def parse(item: Any) -> Any:
            text = self._text(item)
            return declared.parser.parse(str(self._path.parent / text) if declared.parser is FILE else text)

        if declared.default == ():
            return tuple(map(parse, raw if isinstance(raw, list) else [raw]))
        return (
            ",".join(map(parse, raw)) if declared.key == "brokers" and isinstance(raw, list) else parse(raw)
        )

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
