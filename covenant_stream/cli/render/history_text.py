"""What `covenant history` prints for people."""

from collections import Counter
from collections.abc import Iterator, Sequence

from covenant_stream.contract.wording import counted, printable
from covenant_stream.evolution.history import PastVersion
from covenant_stream.observe.trail import OUTCOMES
from covenant_stream.observe.trail_reading import (
    INFERRED,
    POSSIBLE,
    RECORDED,
    UNCONFIRMED,
    Entry,
    Judgement,
    is_settled,
)

_FINDINGS = {
    RECORDED: "judged by {contract} between {since} and {ts}",
    INFERRED: "judged by {contract} after {ts}; the run ended before it wrote its counts, "
    "but the next one began past this offset",
    UNCONFIRMED: "if it has been judged, then by {contract}, at work since {ts}; "
    "the run was killed or has not written its counts yet",
    POSSIBLE: "perhaps also delivered under {contract} around {ts}, in a cycle that was not committed",
}
_CAUSES = {"contract": "a contract change", "signal": "SIGUSR1", "time": "its time limit"}


def lines(parts: Iterator[str]) -> str:
    return "\n".join(map(printable, parts))


def versions(past: Sequence[PastVersion]) -> Iterator[str]:
    for commit, contract, changes, problem in reversed(past):
        name = f"{contract.id} v{contract.version}" if contract else "not a valid contract"
        yield f"{name}  {commit.date[:10]}  {commit.id[:12]}  {commit.author}: {commit.subject}"
        for change in changes:
            yield f"  {change.severity:<8}  {change.path}: {change.message}"
        if problem:
            yield from (f"  {line}" for line in problem.splitlines())


def verdict(place: str, found: Sequence[Judgement]) -> Iterator[str]:
    if not found:
        yield f"{place}: cannot tell. No run in this trail has judged it"
        return
    yield f"{place}:" if is_settled(found) else f"{place}: cannot tell for sure"
    for certainty, entry in found:
        finding = _FINDINGS[certainty].format(
            contract=_contract(entry), since=entry.get("since"), ts=entry["ts"]
        )
        group = f"group {entry['group']}, " if "group" in entry else ""
        yield f"  {finding} ({group}run {entry['run']})"


def days(entries: Sequence[Entry]) -> Iterator[str]:
    """Each day's events, then its counts added up for each topic and contract."""
    by_day: dict[str, list[Entry]] = {}
    for entry in entries:
        by_day.setdefault(entry["ts"][:10], []).append(entry)
    for day, of_day in sorted(by_day.items()):
        yield f"{day} (UTC)"
        counts: dict[str, list[Entry]] = {}
        for entry in of_day:
            topic = f"{entry['topic']}: " if "topic" in entry else ""
            if entry["event"] == "counts":
                counts.setdefault(topic + _contract(entry), []).append(entry)
            elif event := _event(entry):
                yield f"  {entry['ts'][11:19]}  run {entry['run']}  {topic}{event}"
        for name, periods in counts.items():
            yield from _totals(name, periods)


def _contract(entry: Entry) -> str:
    return f"{entry['contract_id']} v{entry['contract_version']} ({entry['contract_hash'][:12]})"


def _event(entry: Entry) -> str | None:
    match entry["event"]:
        case "contract_live":
            return f"{_contract(entry)} went live"
        case "also_accepted":
            return "also accepted: " + ", ".join(
                f"v{each['version']} ({each['hash'][:12]})" for each in entry["versions"]
            )
        case "reload_refused":
            return f"reload refused, v{entry['contract_version']} stays: {' '.join(entry['reason'].split())}"
        case "breaker_opened":
            return f"breaker opened: {entry['reason']}"
        case "breaker_closed":
            return f"breaker closed by {_CAUSES.get(entry['cause'], entry['cause'])}"
        case "rolled_back":
            return "a cycle was rolled back"
        case "stopped":
            return "stopped"
    return None


def _totals(name: str, periods: Sequence[Entry]) -> Iterator[str]:
    totals = {outcome: sum(period[outcome] for period in periods) for outcome in OUTCOMES}
    parts = ", ".join(f"{count} {outcome}" for outcome, count in totals.items())
    yield f"  {name}: {counted(sum(totals.values()), 'record')}, {parts}"
    broken: Counter[str] = Counter()
    for rule in (rule for period in periods for rule in period["per_rule"]):
        model = f"{rule['model']}: " if "model" in rule else ""
        broken[f"{model}{rule['field'] or '(record)'}: {rule['rule']}"] += rule["count"]
    yield from (f"    {count:>8}  {rule}" for rule, count in broken.most_common())
