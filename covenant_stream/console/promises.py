"""The SLA panel: how a contract's promises fare over all of its gates, and what else stops the flow."""

from collections.abc import Iterator, Sequence
from typing import Any

from covenant_stream.console.readings import Clause, Reading
from covenant_stream.contract.durations import format_duration
from covenant_stream.contract.model import Contract
from covenant_stream.engine.quality import BREACHED, HELD, UNKNOWN, Measured, Meter
from covenant_stream.observe.promises import FRESHNESS, MAX_SILENCE

_AGES = (FRESHNESS, MAX_SILENCE)
_WORST_FIRST = (BREACHED, HELD, UNKNOWN)
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"))


def promises(contract: Contract | None, readings: Sequence[Reading]) -> list[dict[str, Any]]:
    """Breaches come first."""
    views: dict[str, list[Clause]] = {}
    for reading in readings:
        for clause in reading.clauses:
            views.setdefault(clause.name, []).append(clause)
    rows = [*_stoppages(readings), *(_row(_overall(each)) for each in views.values())]
    if contract is not None:
        rows += _lateness(contract, readings)
        rows += [] if views else [_row(Clause(name, UNKNOWN)) for name in _promised(contract)]
    return sorted(rows, key=lambda row: row["state"] != BREACHED)


def _overall(views: list[Clause]) -> Clause:
    """One gate with fresh data shows the stream to be fresh; one with bad data shows a breach."""
    order = (HELD, BREACHED, UNKNOWN) if views[0].term in _AGES else _WORST_FIRST
    return min(views, key=lambda view: (order.index(view.state), view.observed or 0))


def _row(clause: Clause) -> dict[str, Any]:
    observed = clause.observed
    if observed is None:
        measured = ""
    elif clause.term in _AGES:
        size, unit = next(((size, unit) for size, unit in _UNITS if observed >= 2 * size), (1, "s"))
        measured = f"{max(observed, 0) / size:.0f} {unit} ago"
    else:
        measured = f"{observed:,.0f}" if clause.term.endswith("_rows") else f"{observed * 100:.4g}%"
    return {"name": clause.name, "state": clause.state, "measured": measured}


def _stoppages(readings: Sequence[Reading]) -> Iterator[dict[str, Any]]:
    if breakers := [reading.breaker_open for reading in readings if reading.breaker_open is not None]:
        state, label = (BREACHED, "Paused") if any(breakers) else (HELD, "Flowing")
        yield {"name": "breaker", "state": state, "label": label}
    if any(reading.reload_refused for reading in readings):
        yield {"name": "last contract reload", "state": BREACHED, "label": "Refused"}


def _lateness(contract: Contract, readings: Sequence[Reading]) -> Iterator[dict[str, Any]]:
    """Lateness is judged record by record, so its row shows a count and is never breached."""
    late = sum(
        count
        for reading in readings
        for (_, rule), count in reading.violations.items()
        if rule == "late_data_window"
    )
    for window in {model.sla.late_data_window_ms for model in contract.models.values()}:
        if window and readings:
            state, label = (UNKNOWN, f"{late:,} late") if late else (HELD, "None late")
            yield {"name": f"late_data_window {format_duration(window)}", "state": state, "label": label}


def _promised(contract: Contract) -> Iterator[str]:
    for model in contract.models.values():
        yield from (standing.clause for standing in Meter(model).quality_standings(Measured()))
        for term, limit in zip(_AGES, (model.sla.freshness_ms, model.sla.max_silence_ms), strict=True):
            if limit:
                yield f"{term} {format_duration(limit)}"
