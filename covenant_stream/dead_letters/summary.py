"""Groups dead letters by contract version, field and rule, in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from covenant_stream.clock import utc_stamp
from covenant_stream.dead_letters.letter import Complaint
from covenant_stream.dead_letters.masking import Shown

MAX_GROUPS = 1000
OTHER_FIELDS = "<other>"
"""Stands for the fields of further groups, as records can bring any number of undeclared keys."""
_EXAMPLES = 3


class Cause(NamedTuple):
    contract_id: str
    contract_version: str
    model: str
    field: str
    rule: str


@dataclass(slots=True)
class _Group:
    owner: str | None
    first_ms: int
    last_ms: int
    actions: Counter[str] = field(default_factory=Counter)
    replayed: Counter[bool | None] = field(default_factory=Counter)
    examples: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By message, so that they differ."""

    def add(self, shown: Shown, complaint: Complaint, replayed: bool | None) -> None:
        self.actions[shown.action] += 1
        self.replayed[replayed] += 1
        self.first_ms, self.last_ms = min(self.first_ms, shown.time_ms), max(self.last_ms, shown.time_ms)
        if len(self.examples) < _EXAMPLES:
            example = {"at": str(shown.position), "value": complaint.value, "message": complaint.message}
            self.examples.setdefault(complaint.message, example)


class Summary:
    """A dead letter counts once in each group that it has a violation of."""

    def __init__(self) -> None:
        self._actions: Counter[str] = Counter()
        self._replayed: Counter[bool | None] = Counter()
        self._groups: dict[Cause, _Group] = {}

    def add(self, shown: Shown, violations: list[int], replayed: bool | None = None) -> None:
        """`replayed` is None for a letter of which no ledger tells."""
        self._replayed[replayed] += 1
        self._actions[shown.action] += 1
        causes: dict[Cause, Complaint] = {}
        for index in violations:
            complaint = shown.complaints[index]
            cause = Cause(
                shown.contract_id, shown.contract_version, shown.model, shown.labels[index], complaint.rule
            )
            if cause not in self._groups:
                if len(self._groups) >= MAX_GROUPS:
                    cause = cause._replace(field=OTHER_FIELDS)
                self._groups.setdefault(cause, _Group(shown.owner, shown.time_ms, shown.time_ms))
            causes.setdefault(cause, complaint)
        for cause, complaint in causes.items():
            self._groups[cause].add(shown, complaint, replayed)

    def as_json(self) -> dict[str, Any]:
        groups = sorted(self._groups.items(), key=lambda item: (-item[1].actions.total(), item[0]))
        return {
            "dead_letters": self._actions.total(),
            **_counts(self._actions, self._replayed),
            "groups": [
                {
                    **cause._asdict(),
                    "owner": group.owner,
                    "count": group.actions.total(),
                    **_counts(group.actions, group.replayed),
                    "first_seen": utc_stamp(group.first_ms // 1000),
                    "last_seen": utc_stamp(group.last_ms // 1000),
                    "examples": list(group.examples.values()),
                }
                for cause, group in groups
            ],
        }


def _counts(actions: Counter[str], replayed: Counter[bool | None]) -> dict[str, int]:
    counts = {"blocked": actions["blocked"], "warned": actions["warned"]}
    if replayed[True] or replayed[False]:
        counts |= {"replayed": replayed[True], "outstanding": actions["blocked"] - replayed[True]}
    return counts
