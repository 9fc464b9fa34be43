"""The JSON that the page draws. It is the page's own, and no public interface."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from covenant_stream.console.counters import LONGEST_WINDOW_SECONDS
from covenant_stream.console.promises import promises
from covenant_stream.console.readings import Reading
from covenant_stream.console.watch import Watch
from covenant_stream.contract.wording import printable
from covenant_stream.dead_letters.listing import record_lines
from covenant_stream.dead_letters.masking import Shown
from covenant_stream.dead_letters.selection import Selection
from covenant_stream.engine.quality import BREACHED

Query = Mapping[str, str]

_SHORTEST_WINDOW, _USUAL_WINDOW = 60, 300
_TOP_VIOLATIONS = 20
_LISTED_LETTERS = 200
_MOST_CONTRACTS = 200


def overview(watch: Watch, query: Query) -> dict[str, Any]:
    """Every contract in brief, and in full the one that is asked for, or else the first with traffic."""
    letters = list(watch.inbox.newest_first(watch.catalog.masker).values())
    known = sorted(watch.catalog.contracts.keys() | watch.counters.contract_ids())
    ids = list(dict.fromkeys([*known, *sorted({each.contract_id for each in letters})]))[:_MOST_CONTRACTS]
    busy = watch.counters.contract_ids() | {each.contract_id for each in letters}
    first = min(ids, key=lambda each: each not in busy, default=None)
    chosen = query["contract"] if query.get("contract") in ids else first
    # Until there is more to draw, the shortest window makes the most of it.
    usual = _USUAL_WINDOW if watch.counters.span(chosen or "") > _SHORTEST_WINDOW else _SHORTEST_WINDOW
    window = min(max(_whole(query.get("window"), usual), _SHORTEST_WINDOW), LONGEST_WINDOW_SECONDS)
    own = [each for each in letters if each.contract_id == chosen]
    return {
        "sources": [{"name": name, "problem": problem} for name, problem in watch.sources],
        "contracts": [{"id": each, "troubled": _troubled(watch, each)} for each in ids],
        "contract": None if chosen is None else _contract(watch, chosen, own, window),
    }


def letter_list(watch: Watch, query: Query) -> dict[str, Any]:
    selection = Selection(
        rules=[query["rule"]] if query.get("rule") else (),
        fields=[query["field"]] if query.get("field") else (),
        search=query.get("search", "").strip(),
    )
    # Read first, so that the count never covers lines that the list has not reached.
    unreadable = watch.inbox.unreadable
    letters = watch.inbox.newest_first(watch.catalog.masker)
    own = {number: shown for number, shown in letters.items() if shown.contract_id == query.get("contract")}
    matching = [(number, shown) for number, shown in own.items() if selection.takes(shown)]
    return {
        "has_source": watch.has_letters,
        "held": len(own),
        "unreadable": unreadable,
        "matching": len(matching),
        "letters": [_brief(number, shown, selection) for number, shown in matching[:_LISTED_LETTERS]],
    }


def letter(watch: Watch, query: Query) -> dict[str, Any] | None:
    shown = watch.inbox.newest_first(watch.catalog.masker).get(_whole(query.get("id"), 0))
    if shown is None:
        return None
    payload, source = shown.payload, shown.source
    lines = [] if payload.record is None else record_lines(shown, payload.record)
    return shown.heading() | {
        # As text, since a browser would round a large offset.
        "origin": source and f"{source.topic} {source.partition}:{source.offset}",
        "lines": [line._asdict() for line in lines],
        "text": payload.text,
        "note": payload.note,
    }


def _whole(text: str | None, default: int) -> int:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 19 else default


def _brief(number: int, shown: Shown, selection: Selection) -> dict[str, Any]:
    first = next((shown.complaints[index] for index in selection.violations(shown)), None)
    return {
        "id": number,
        "time": shown.time_ms / 1000,
        "action": shown.action,
        "rule": first.rule if first else "",
        "message": printable(first.message[:300]) if first else "",
        "more": max(len(shown.complaints) - 1, 0),
    }


def _troubled(watch: Watch, contract_id: str) -> bool:
    found = promises(watch.catalog.contracts.get(contract_id), watch.counters.readings(contract_id))
    return any(each["state"] == BREACHED for each in found)


def _contract(watch: Watch, contract_id: str, letters: Sequence[Shown], window: int) -> dict[str, Any]:
    contract, readings = watch.catalog.contracts.get(contract_id), watch.counters.readings(contract_id)
    live = sorted({version for reading in readings for version in reading.versions})
    newest = letters[0] if letters else None
    return {
        "id": contract_id,
        "versions": live or [contract.version if contract else newest and newest.contract_version],
        "file_version": contract and contract.version,
        "owner": contract.owner if contract else newest and newest.owner,
        "escalation": contract and contract.escalation,
        "description": contract and contract.description,
        "consumers": contract and watch.catalog.consumers(contract),
        "totals": _totals(readings),
        "window": window,
        "series": watch.counters.series(contract_id, window),
        "violations": _violations(readings, letters),
        "promises": promises(contract, readings),
    }


def _totals(readings: Sequence[Reading]) -> dict[str, Any] | None:
    if not readings:
        return None
    lags = [reading.lag for reading in readings if reading.lag is not None]
    stops = [reading.stopped_at for reading in readings if reading.stopped_at is not None]
    return {
        **{
            name: sum(getattr(reading, name) for reading in readings)
            for name in ("records", "blocked", "warned")
        },
        "lag": sum(lags) if lags else None,
        "stopped_at": max(stops) if len(stops) == len(readings) else None,
    }


def _violations(readings: Sequence[Reading], letters: Sequence[Shown]) -> list[dict[str, Any]]:
    """From the gates' counters, or without any from the dead letters at hand."""
    counts: Counter[tuple[str, str]] = sum((reading.violations for reading in readings), Counter())
    for shown in () if readings else letters:
        counts.update(zip(shown.labels, (each.rule for each in shown.complaints), strict=True))
    return [
        {"field": label, "rule": rule, "count": count}
        for (label, rule), count in counts.most_common(_TOP_VIOLATIONS)
    ]
