"""Adds up the readings of all gates, and keeps their flow over time."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from covenant_stream.console.readings import Clause, Flow, MetricsSource, Reading, StatsSource
from covenant_stream.engine.quality import UNKNOWN
from covenant_stream.errors import CovenantError

LONGEST_WINDOW_SECONDS = 3 * 3600
_POINTS = 60


class Counters:
    """Holds each gate's latest reading and each contract's history. One thread calls `poll`; any may read."""

    def __init__(self, sources: Sequence[StatsSource | MetricsSource]) -> None:
        self._sources = sources
        self._lock = threading.Lock()
        self._latest: dict[str, dict[str, Reading]] = {}
        self._flows: dict[str, deque[Flow]] = defaultdict(lambda: deque(maxlen=LONGEST_WINDOW_SECONDS))
        self._polled = time.time()
        self.problems: dict[str, str | None] = dict.fromkeys(source.name for source in sources)

    def poll(self) -> None:
        fresh, problems = {}, dict.fromkeys(self.problems)
        for source in self._sources:
            try:
                fresh[source.name] = source.read()
            except CovenantError as error:
                problems[source.name] = str(error)
        with self._lock:
            self._record(fresh, time.time())
            # A gate that is down keeps its last counts, so that the totals do not jump back.
            for name in self._latest.keys() - fresh.keys():
                for reading in self._latest[name].values():
                    reading.clauses = [Clause(clause.name, UNKNOWN) for clause in reading.clauses]
            self._latest.update(fresh)
            self.problems = problems

    def contract_ids(self) -> set[str]:
        with self._lock:
            return {contract_id for readings in self._latest.values() for contract_id in readings}

    def readings(self, contract_id: str) -> list[Reading]:
        with self._lock:
            return [each[contract_id] for each in self._latest.values() if contract_id in each]

    def span(self, contract_id: str) -> float:
        """The seconds that its history covers."""
        with self._lock:
            flows = self._flows.get(contract_id)
            return flows[-1].end - flows[0].end if flows else 0

    def series(self, contract_id: str, window: int) -> list[dict[str, Any]]:
        """The chart's points, up to the last reading. A point with no reading has the rate None, not 0."""
        with self._lock:
            flows = list(self._flows.get(contract_id, ()))
        if not flows:
            return []
        step = max(window // _POINTS, 2)
        last = int(flows[-1].end // step)
        sums = {slot: [0.0, 0.0, 0.0] for slot in range(last - window // step + 1, last + 1)}
        for flow in flows:
            if (totals := sums.get(int(flow.end // step))) is not None:
                totals[:] = map(sum, zip(totals, flow[1:], strict=True))
        return [
            {
                "time": slot * step,
                "rate": records / seconds if seconds else None,
                "blocked_share": blocked / records if records else None,
            }
            for slot, (seconds, records, blocked) in sums.items()
        ]

    def _record(self, fresh: dict[str, dict[str, Reading]], now: float) -> None:
        moved: dict[str, list[tuple[int, int]]] = defaultdict(list)
        past: dict[str, dict[float, Flow]] = defaultdict(dict)
        for name, readings in fresh.items():
            # What piled up while a gate did not answer belongs to no one moment.
            before = {} if self.problems[name] else self._latest.get(name, {})
            for contract_id, reading in readings.items():
                if contract_id not in self._flows:
                    _merge(past[contract_id], reading.past)
                if (old := before.get(contract_id)) and reading.stopped_at is None:
                    old = Reading() if reading.records < old.records else old
                    moved[contract_id].append(
                        (reading.records - old.records, max(reading.blocked - old.blocked, 0))
                    )
        for contract_id, flows in past.items():
            self._flows[contract_id].extend(sorted(flows.values()))
        for contract_id, counts in moved.items():
            records, blocked = map(sum, zip(*counts, strict=True))
            self._flows[contract_id].append(Flow(now, now - self._polled, records, blocked))
        self._polled = now


def _merge(flows: dict[float, Flow], more: Sequence[Flow]) -> None:
    for flow in more:
        other = flows.get(flow.end, flow._replace(records=0, blocked=0))
        flows[flow.end] = flow._replace(
            records=flow.records + other.records, blocked=flow.blocked + other.blocked
        )
