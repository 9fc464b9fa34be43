"""The first view: each route of each contract with its state, the troubled first."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from covenant_stream.console.history import RECENT_SECONDS
from covenant_stream.console.promises import ago, promises
from covenant_stream.console.readings import Reading
from covenant_stream.console.violations import top_violations
from covenant_stream.console.watch import Watch
from covenant_stream.dead_letters.masking import Shown
from covenant_stream.engine.quality import BREACHED

_TROUBLING_SHARE = 0.1
_TROUBLES = ("Set aside", "Paused", "Blocking", "Stopped", "Not ready", "Breached", "Reload refused")
"""The worst first."""
_STATES = (*_TROUBLES, "Flowing", "No records", "No counts")


def fleet(watch: Watch) -> list[dict[str, Any]]:
    readings, letters = watch.counters.readings(), watch.inbox.by_contract(watch.catalog.masker)
    rows = [
        row
        for contract_id in watch.catalog.contracts.keys() | readings.keys() | letters.keys()
        for row in _rows(watch, contract_id, readings.get(contract_id, []), letters.get(contract_id, []))
    ]
    return sorted(
        rows,
        key=lambda row: (_STATES.index(row["state"]), -(row["share"] or 0), row["contract"], row["route"]),
    )


def _rows(
    watch: Watch, contract_id: str, readings: Sequence[Reading], letters: Sequence[Shown]
) -> Iterator[dict[str, Any]]:
    contract = watch.catalog.contracts.get(contract_id)
    for name in {name for reading in readings for name in reading.routes} or [""]:
        gates = [reading for reading in readings if name in reading.routes]
        lags = [lag for gate in gates if (lag := gate.routes[name].lag) is not None]
        share = watch.counters.blocked_share(contract_id, name)
        troubles = dict(_gate_troubles(name, gates))
        since = time.time() - RECENT_SECONDS
        uncounted = not gates and any(
            each.action == "blocked" and each.time_ms / 1000 > since for each in letters
        )
        if uncounted or (share or 0) >= _TROUBLING_SHARE:
            ranked = top_violations(watch, contract_id, readings, letters, since) or top_violations(
                watch, contract_id, readings, letters, None
            )
            causes = [
                f"{each['field'] or '(record)'}: {each['rule']}"
                for each in ranked
                if each["action"] != "warned"
            ]
            troubles["Blocking"] = ", ".join(list(dict.fromkeys(causes))[:2])
        calm = "No counts" if not gates else "No records" if share is None else "Flowing"
        yield {
            "contract": contract_id,
            "route": name,
            "owner": contract.owner if contract else letters[0].owner if letters else None,
            "state": min(troubles, key=_TROUBLES.index, default=calm),
            "troubled": bool(troubles),
            "reasons": [troubles[state] for state in _TROUBLES if troubles.get(state)],
            "share": share,
            "lag": sum(lags) if lags else None,
        }


def _gate_troubles(name: str, gates: Sequence[Reading]) -> Iterator[tuple[str, str]]:
    """Each state with its reason. `gates` are the readings that have the route `name`."""
    routes = [gate.routes[name] for gate in gates]
    if any(route.state == "set_aside" for route in routes):
        yield "Set aside", "a worker cannot run this route; its /routes says why"
    elif any(route.breaker_open for route in routes):
        yield "Paused", "the breaker is open"
    elif any(route.waiting and route.state != "finished" for route in routes):
        yield "Not ready", "a worker is waiting; its /readyz says for what"
    if silent := [gate.taken for gate in gates if gate.stale]:
        which = "the gate" if len(gates) == 1 else f"{len(silent)} of {len(gates)} gates"
        yield "Stopped", f"last heard from {which} {ago(time.time() - max(silent))}"
    clauses = [clause for gate in gates for clause in gate.clauses if clause.route == name]
    if breached := [
        row["name"] for row in promises(None, [Reading(clauses=clauses)]) if row["state"] == BREACHED
    ]:
        yield "Breached", f"in breach of {', '.join(dict.fromkeys(breached))}"
    if any(gate.reload_refused for gate in gates):
        yield "Reload refused", "the changed contract was refused"
