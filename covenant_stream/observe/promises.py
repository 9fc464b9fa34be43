"""How a model's quality thresholds and SLAs fare in one running gate.

This is one process's view. Alerts work from the counters instead, which add up over workers.
"""

from collections import deque
from collections.abc import Mapping

from covenant_stream.contract.model import Contract
from covenant_stream.engine.quality import UNKNOWN, Measured, Meter, Standing, age_standing, has_promises
from covenant_stream.observe.observer import new_run_id

QUALITY, FRESHNESS, MAX_SILENCE = "quality", "freshness", "max_silence"
_SLICES = 60
"""The window slides in this many steps."""


class Promises:
    """Times are milliseconds since 1970. It outlives a reload."""

    def __init__(self) -> None:
        self.run = new_run_id()
        self.since_ms: dict[str, int] = {}
        """When each term that is in force began to be watched."""
        self.until_ms = 0
        """The gate has seen all that came until then. It stands still while the gate cannot read."""
        self.last_delivery_ms: int | None = None
        self.newest_event_ms: int | None = None
        self._slices: deque[tuple[int, Measured]] = deque()

    def follow(self, contract: Contract, model: str, now_ms: int) -> None:
        self.meter = Meter(contract.model(model))
        self._window_ms = contract.policy.quality_window_ms
        sla = self.meter.model.sla
        terms = {QUALITY: self.meter.promises, FRESHNESS: sla.freshness_ms, MAX_SILENCE: sla.max_silence_ms}
        self.since_ms = {
            term: self.since_ms.get(term, now_ms) for term, promised in terms.items() if promised
        }
        self.until_ms = self.until_ms or now_ms
        if not sla.freshness_ms:
            self.newest_event_ms = None

    def committed(self, measured: Measured, now_ms: int) -> None:
        """Records of other models show that the gate can read, and so that this one is silent."""
        self.until_ms = now_ms
        if measured.rows:
            self.delivered(measured, now_ms)

    def delivered(self, measured: Measured, now_ms: int) -> None:
        self.last_delivery_ms = self.until_ms = now_ms
        if not self._slices or abs(now_ms - self._slices[-1][0]) * _SLICES >= self._window_ms:
            self._slices.append((now_ms, Measured()))
            self._slide()
        self._slices[-1][1].add(measured)
        if measured.newest_event_ms is not None:
            self.newest_event_ms = max(
                measured.newest_event_ms, self.newest_event_ms or measured.newest_event_ms
            )

    def standings(self) -> list[Standing]:
        self._slide()
        total, model = Measured(), self.meter.model
        for _, measured in self._slices:
            total.add(measured)
        young = self.until_ms - self.since_ms.get(QUALITY, 0) < self._window_ms
        standings = [
            each._replace(state=UNKNOWN)
            if young and each.term == "min_rows" and (each.observed or 0) < each.limit
            else each
            for each in self.meter.quality_standings(total)
        ]
        if limit := model.sla.freshness_ms:
            age = self._age(FRESHNESS, limit, self.newest_event_ms)
            standings.append(age_standing(FRESHNESS, limit, age, model.event_time))
        if limit := model.sla.max_silence_ms:
            standings.append(
                age_standing(MAX_SILENCE, limit, self._age(MAX_SILENCE, limit, self.last_delivery_ms))
            )
        return standings

    def _age(self, term: str, limit_ms: int, last_ms: int | None) -> int | None:
        """If nothing has come yet, nothing is known until the gate has waited for the whole limit."""
        if last_ms is not None:
            return self.until_ms - last_ms
        waited = self.until_ms - self.since_ms[term]
        return waited if waited > limit_ms else None

    def _slide(self) -> None:
        while self._slices and self._slices[0][0] < self.until_ms - self._window_ms:
            self._slices.popleft()


def follow_models(
    before: Mapping[str, Promises], contract: Contract, model: str, now_ms: int
) -> dict[str, Promises]:
    """By name, for each enforced model that has promises. Those of `before` keep what they have seen."""
    following = {
        each.name: before.get(each.name) or Promises()
        for each in contract.enforced(model)
        if has_promises(each)
    }
    for name, promises in following.items():
        promises.follow(contract, name, now_ms)
    return following
