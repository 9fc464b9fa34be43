"""One look at a gate's counters, from its stats file or its metrics."""

import http.client
import math
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson
from prometheus_client.parser import text_string_to_metric_families

from covenant_stream.engine.quality import BREACHED, HELD, UNKNOWN
from covenant_stream.errors import CovenantError
from covenant_stream.observe.promises import FRESHNESS, MAX_SILENCE
from covenant_stream.observe.stats import BUCKET_SECONDS, STATS_VERSION

_MOST_BYTES = 16 * 1024 * 1024
_ANSWER_SECONDS = 2.0
_STALE_SECONDS = 10
_CLOCKS = {
    "covenant_newest_event_timestamp_seconds": FRESHNESS,
    "covenant_last_delivery_timestamp_seconds": MAX_SILENCE,
}


class Flow(NamedTuple):
    """What went through in the stretch of time that ends at `end`."""

    end: float
    seconds: float
    records: float
    blocked: float


class Clause(NamedTuple):
    """One gate's view of a promise. `observed` is a share, a number of rows, or seconds."""

    name: str
    state: str
    observed: float | None = None

    @property
    def term(self) -> str:
        return self.name.partition(" ")[0]


@dataclass
class Reading:
    """One process's counts for one contract, since it started."""

    records: int = 0
    blocked: int = 0
    warned: int = 0
    violations: Counter[tuple[str, str]] = field(default_factory=Counter)
    versions: set[str] = field(default_factory=set)
    lag: int | None = None
    reload_refused: bool = False
    clauses: list[Clause] = field(default_factory=list)
    breaker_open: bool | None = None
    stopped_at: float | None = None
    past: list[Flow] = field(default_factory=list)
    """From before the console looked."""


class StatsSource:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path

    def read(self) -> dict[str, Reading]:
        try:
            with self._path.open("rb") as file:
                stats = orjson.loads(file.read(_MOST_BYTES))
            if stats["covenant_gate_stats"] != STATS_VERSION:
                raise ValueError
            return {str(stats["contract"]): _from_stats(stats)}
        except OSError as error:
            raise CovenantError(f"cannot read {self.name}: {error.strerror}") from error
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise CovenantError(
                f"{self.name} is not version {STATS_VERSION} of a gate's --stats file"
            ) from error


def _from_stats(stats: dict[str, Any]) -> Reading:
    started, updated = (
        datetime.fromisoformat(stats[key]).timestamp() for key in ("started_at", "updated_at")
    )
    reading = Reading(int(stats["records"]), int(stats["blocked"]), int(stats["warned"]))
    reading.versions.add(str(stats["version"]))
    for entry in stats["per_rule"]:
        reading.violations[str(entry["field"]), str(entry["rule"])] += int(entry["count"])
    for entry in stats.get("promises", ()):
        state = entry["state"] if entry["state"] in (HELD, BREACHED) else UNKNOWN
        observed = None if entry["observed"] is None else float(entry["observed"])
        reading.clauses.append(Clause(str(entry["clause"]), state, observed))
    if "breaker" in stats:
        reading.breaker_open = bool(stats["breaker"]["open"])
    if time.time() - updated > _STALE_SECONDS:
        reading.stopped_at = updated
    end, seconds = updated, int(updated - started) % BUCKET_SECONDS + 1
    for bucket in reversed(stats["recent"]):
        records, blocked = bucket["records"] / seconds, bucket["blocked"] / seconds
        reading.past += (Flow(end - back, 1, records, blocked) for back in range(seconds))
        end, seconds = end - seconds, BUCKET_SECONDS
    return reading


class MetricsSource:
    """Reads a gate's metrics from the given address only: it takes no proxy and follows no redirect."""

    def __init__(self, url: str) -> None:
        try:
            self._url = urlsplit(url if "://" in url else f"http://{url}")
            self._port = self._url.port
        except ValueError:
            self._url = urlsplit("")
        if self._url.scheme not in ("http", "https") or not self._url.hostname or "@" in self._url.netloc:
            raise CovenantError(
                "--metrics takes a URL without a password, such as http://127.0.0.1:9464/metrics"
            )
        self._path = self._url.path if self._url.path.strip("/") else "/metrics"
        self.name = f"{self._url.scheme}://{self._url.netloc}{self._path}"

    def read(self) -> dict[str, Reading]:
        try:
            families = text_string_to_metric_families(self._fetch())
            samples = [each for family in families for each in family.samples if math.isfinite(each.value)]
            readings = _from_samples(samples)
        except (OSError, http.client.HTTPException) as error:
            raise CovenantError(
                f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}"
            ) from error
        except (ValueError, KeyError, IndexError):
            readings = {}
        if not readings:
            raise CovenantError(f"{self.name} does not serve a gate's metrics")
        return readings

    def _fetch(self) -> str:
        connect = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        with closing(connect(self._url.hostname or "", self._port, timeout=_ANSWER_SECONDS)) as connection:
            connection.request("GET", self._path)
            answer = connection.getresponse()
            if answer.status != http.client.OK:
                raise CovenantError(f"cannot read {self.name}: it answers {answer.status}")
            return answer.read(_MOST_BYTES).decode()


def _from_samples(samples: list[Any]) -> dict[str, Reading]:
    readings: dict[str, Reading] = defaultdict(Reading)
    contract_of_topic, moments = {}, {}
    for name, labels, value, *_ in samples:
        if not name.startswith("covenant_") or "contract" not in labels:
            continue
        reading = readings[labels["contract"]]
        if name == "covenant_records_total":
            contract_of_topic[labels["topic"]] = reading
            reading.records += int(value)
            reading.blocked += int(value) * (labels["outcome"] == "blocked")
            reading.warned += int(value) * (labels["outcome"] == "warned")
        elif name == "covenant_violations_total":
            reading.violations[labels["field"], labels["rule"]] += int(value)
        elif name == "covenant_contract_info":
            reading.versions.add(labels["version"])
        elif name == "covenant_contract_last_reload_successful":
            reading.reload_refused = not value
        elif name == "covenant_breaker_open":
            reading.breaker_open = reading.breaker_open or bool(value)
        elif name in _CLOCKS and value:
            moments[labels["contract"], labels["topic"], _CLOCKS[name]] = value
    for name, labels, value, *_ in samples:
        if name == "covenant_consumer_lag" and (owner := contract_of_topic.get(labels["topic"])):
            owner.lag = (owner.lag or 0) + int(value)
        elif name == "covenant_promise_breached":
            reading = readings[labels["contract"]]
            clause = Clause(labels["clause"], BREACHED if value else HELD if reading.records else UNKNOWN)
            moment = moments.get((labels["contract"], labels["topic"], clause.term))
            reading.clauses.append(clause._replace(observed=moment and time.time() - moment))
    return dict(readings)
