"""The metrics behind the alerts of `covenant alerts`, and those of the breaker and the shadow.

An alert must hold across workers and restarts, and for what happened before the first scrape. So
events are exported as times, of which the latest wins, and counters carry a `run` and never reset.
"""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge

from covenant_stream.clock import now_ms
from covenant_stream.contract.model import Contract
from covenant_stream.engine.quality import BREACHED, Question, has_promises
from covenant_stream.observe.observer import Observer, Tally, new_run_id
from covenant_stream.observe.promises import Promises
from covenant_stream.unique.window import Window

_ROUTE = ("contract", "model", "topic")
_PUBLISH_SECONDS = 0.2


class PromiseFamilies:
    """A family has no series until a gate has a use for it."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"covenant_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"covenant_{name}", text, labels, registry=registry)

        def moment(name: str, text: str, *labels: str) -> Gauge:
            return gauge(f"{name}_timestamp_seconds", text, *_ROUTE, *labels)

        question = (*_ROUTE, "run", *Question._fields, "matched")
        self.rows = counter(
            "quality_rows", "Committed rows, by their answer to a threshold's test.", *question
        )
        self.newest_event = moment("newest_event", "The newest event time seen; 0 until there is one.")
        self.last_delivery = moment("last_delivery", "When a record was last committed; 0 until one is.")
        self.since = moment("watched_since", "When this run began to watch a term.", "run", "term")
        self.until = moment("watched_until", "When this run was last able to read its input.", "run", "term")
        self.last_violation = moment("last_violation", "When a rule was last broken.", "field", "rule")
        self.breached = gauge("promise_breached", "1 if this process sees a breach.", *_ROUTE, "clause")
        self.breaker_open = gauge("breaker_open", "1 while the breaker pauses a route.", "contract", "topic")
        self.breaker_trips = counter("breaker_trips", "Times the breaker has opened.", "contract", "topic")
        self.shadow_info = gauge(
            "shadow_info", "The candidate in shadow.", "contract", "topic", "version", "hash"
        )
        self.shadow_records = counter(
            "shadow_records", "Committed records, by both contracts' verdicts.", *_ROUTE, "live", "candidate"
        )
        self.shadow_violations = counter(
            "shadow_violations", "Violations of the candidate contract.", *_ROUTE, "field", "rule"
        )


class PromiseMetrics(Observer):
    def __init__(self, families: PromiseFamilies, topic: str) -> None:
        self._families, self._topic = families, topic
        self._route = ("", "", topic)
        self._promises: Promises | None = None
        self._run = ""
        self._breaker_open: bool | None = None
        self._candidate: Contract | None = None
        self._shown: dict[tuple[Gauge, tuple[str, ...]], float] = {}
        self._next_publication = 0.0

    def contract_live(self, contract: Contract, model: str) -> None:
        route, self._route = self._route, (contract.id, model, self._topic)
        if not has_promises(contract.model(model)):
            self._promises = None
        else:
            if self._promises is None or route != self._route:
                self._promises, self._run = Promises(), new_run_id()
            self._promises.follow(contract, model, now_ms())
            for question in self._promises.meter.questions:
                self._count(question, 0, 0)
        self._publish()

    def committed(self, tally: Tally, window: Window | None) -> None:
        families, route = self._families, (tally.contract.id, tally.model, self._topic)
        for broken in tally.violations:
            families.last_violation.labels(*route, *broken).set_to_current_time()
        for verdicts, count in tally.shadow_records.items():
            families.shadow_records.labels(*route, *verdicts).inc(count)
        for broken, count in tally.shadow_violations.items():
            families.shadow_violations.labels(*route, *broken).inc(count)
        if self._promises and tally.measured and tally.records and route == self._route:
            self._promises.delivered(tally.measured, now_ms())
            for question, asked in tally.measured.asked.items():
                self._count(question, tally.measured.matched[question], asked)

    def idle(self) -> None:
        if self._promises:
            self._promises.until_ms = now_ms()

    def tick(self) -> None:
        if self._promises and time.monotonic() >= self._next_publication:
            self._publish()

    def breaker_closed(self, cause: str | None) -> None:
        self._breaker_open = False
        self._families.breaker_trips.labels(self._route[0], self._topic)
        self._publish()

    def breaker_opened(self, reason: str) -> None:
        self._breaker_open = True
        self._families.breaker_trips.labels(self._route[0], self._topic).inc()
        self._publish()

    def shadow_live(self, candidate: Contract) -> None:
        self._candidate = candidate
        for verdicts in (("passed", "passed"), ("passed", "blocked"), ("blocked", "passed")):
            self._families.shadow_records.labels(*self._route, *verdicts)
        self._publish()

    def _count(self, question: Question, matched: int, asked: int) -> None:
        for answer, count in (("true", matched), ("false", asked - matched)):
            self._families.rows.labels(*self._route, self._run, *question, answer).inc(count)

    def _publish(self) -> None:
        self._next_publication = time.monotonic() + _PUBLISH_SECONDS
        before, self._shown = self._shown, self._readings()
        for (gauge, labels), value in self._shown.items():
            gauge.labels(*labels).set(value)
        for gauge, labels in before.keys() - self._shown.keys():
            gauge.remove(*labels)

    def _readings(self) -> dict[tuple[Gauge, tuple[str, ...]], float]:
        families, route, topic = self._families, self._route, self._topic
        readings: dict[tuple[Gauge, tuple[str, ...]], float] = {}
        if self._breaker_open is not None:
            readings[families.breaker_open, (route[0], topic)] = self._breaker_open
        if candidate := self._candidate:
            readings[families.shadow_info, (route[0], topic, candidate.version, candidate.hash)] = 1
        if promises := self._promises:
            # Before `until`, so that a scrape in between does not pair a new clock with an old delivery.
            readings[families.last_delivery, route] = (promises.last_delivery_ms or 0) / 1000
            if promises.meter.event_keys:
                newest = promises.newest_event_ms
                # 0 means none, so an event from before 1970 shows as its first second.
                readings[families.newest_event, route] = 0 if newest is None else max(newest / 1000, 1)
            for term, since_ms in promises.since_ms.items():
                readings[families.since, (*route, self._run, term)] = since_ms / 1000
                readings[families.until, (*route, self._run, term)] = promises.until_ms / 1000
            for standing in promises.standings():
                readings[families.breached, (*route, standing.clause)] = standing.state == BREACHED
        return readings
