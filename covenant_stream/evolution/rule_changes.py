"""Compares the value rules of two versions of a field, by what each rule says it implies."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from covenant_stream.contract.model import Field
from covenant_stream.contract.rules.allowed import Allowed
from covenant_stream.contract.rules.base import Rule
from covenant_stream.contract.wording import counted, quoted
from covenant_stream.evolution.changes import (
    BOTH,
    BREAKING,
    CONSUMERS,
    INFO,
    RISKY,
    Change,
    Site,
    loosening,
    moved,
    paired,
    tightening,
)

HIDDEN = "(hidden)"
_MOST_LISTED = 12


def rule_changes(old: Field, new: Field, site: Site, hidden: bool) -> Iterator[Change]:
    """`hidden` keeps the rules' terms, which may be values of the field, out of the messages."""
    closed = old.closed or new.closed
    for key, before, after in paired(_by_key(old), _by_key(new)):
        if isinstance(before, Allowed) and isinstance(after, Allowed):
            if removed := before.beyond(after):
                yield tightening(site, f"allowed set narrowed, removed: {_listed(removed, hidden)}", key)
            if added := after.beyond(before):
                yield _widening(site, f"allowed set widened, added: {_listed(added, hidden)}", closed)
        elif isinstance(before, Allowed):
            yield _widening(site, "allowed set removed, so any value may arrive", closed)
        elif before != after:
            terms = _shown(before, hidden), _shown(after, hidden)
            tighter = after is not None and not _follows(after, old.rules)
            looser = before is not None and not _follows(before, new.rules)
            yield _classified(site, key, terms, tighter, looser)


def _classified(
    site: Site, key: str, terms: tuple[str | None, str | None], tighter: bool, looser: bool
) -> Change:
    if tighter and looser:
        return Change(
            RISKY, BOTH, site, f"{moved(key, *terms)} — it may both refuse and admit new values", key
        )
    if tighter:
        return tightening(site, moved(key, *terms, verb="tightened"), key)
    if looser:
        return loosening(site, moved(key, *terms, verb="loosened"), key)
    return Change(INFO, CONSUMERS, site, f"{moved(key, *terms)} — another rule implies it", key)


def _by_key(field: Field) -> dict[str, Rule]:
    return {rule.key: rule for rule in field.rules}


def _follows(rule: Rule, others: Iterable[Rule]) -> bool:
    return any(other.ordered and other.implies(rule) for other in others)


def _shown(rule: Rule | None, hidden: bool) -> str | None:
    if isinstance(rule, Allowed):
        return _listed(rule.term, hidden)
    return None if rule is None else HIDDEN if hidden else quoted(rule.term)


def _listed(values: Sequence[Any], hidden: bool) -> str:
    if hidden:
        return f"{counted(len(values), 'value')} {HIDDEN}"
    more = f" and {len(values) - _MOST_LISTED} more" if len(values) > _MOST_LISTED else ""
    return ", ".join(map(quoted, values[:_MOST_LISTED])) + more


def _widening(site: Site, what: str, closed: bool) -> Change:
    why = "the enum is closed" if closed else "consumers that branch on it may not handle that"
    return Change(
        BREAKING if closed else RISKY, CONSUMERS, site, f"{what} — {why}", Allowed.key, new_values=True
    )
