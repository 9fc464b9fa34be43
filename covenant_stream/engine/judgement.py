"""The verdicts stage: gathers what the other stages find, and puts it in order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from covenant_stream.engine.batch import Origins
from covenant_stream.engine.rows import Rows
from covenant_stream.engine.verdict import Outcome, PartOutcome, Scope, Verdict, Violation
from covenant_stream.engine.workload import Workload


@dataclass(slots=True)
class Part:
    """The rows of a batch that one model of one version judges. Inside it, they are numbered from 0."""

    scope: Scope
    rows: Rows
    indexes: Sequence[int]
    """Each row's index in the whole batch."""
    violations: dict[int, list[Violation]]
    """A clean row has no entry."""
    outer: Rows | None = None
    """The rows' keys and headers, if a rule reads them."""
    ceded: set[int] = field(default_factory=set)
    """Rows whose verdict another part gives."""
    skipped: list[tuple[int, str, str]] = field(default_factory=list)
    """The row, label and rule of each check that could not run because the source left a field out."""
    unjudged: set[str] = field(default_factory=set)
    """Sentences on the rules that this kind of input cannot be held to."""
    workload: Workload = field(default_factory=Workload)

    def add(self, index: int, violation: Violation) -> None:
        """A row's violations are listed in the contract's order, whichever stage found them."""
        self.workload.spend(1, self.rows.count)
        found = self.violations.setdefault(index, [])
        place = next((at for at, other in enumerate(found) if other.order > violation.order), len(found))
        found.insert(place, violation)

    def severity(self, index: int) -> int:
        """0 for a clean row, 1 for a warned one and 2 for a blocked one."""
        return 1 + _any_blocks(self.violations[index]) if index in self.violations else 0

    def cede(self, index: int) -> None:
        self.ceded.add(index)
        self.violations.pop(index, None)

    def outcome(self) -> PartOutcome:
        rows, indexes, scope, ceded = self.rows, self.indexes, self.scope, self.ceded
        violations, evidence, verdicts = self.violations, rows.evidence, []
        for index in sorted(violations):
            found, (payload, json) = violations[index], evidence(index)
            blocked = found[0].blocks or _any_blocks(found)
            verdicts.append(Verdict(indexes[index], found, blocked, payload, json, scope))
        if scope.contract.select:
            for violation in (each for verdict in verdicts for each in verdict.violations):
                violation.model = scope.model.name
        # A tombstone that has a verdict is counted as blocked or warned.
        tombstones = rows.tombstones and rows.tombstones - sum(
            map(rows.is_tombstone, [*self.violations, *ceded])
        )
        proved = rows.count - len(ceded.union(rows.unproved) if ceded else rows.unproved)
        skipped = Counter((label, rule) for index, label, rule in self.skipped if index not in ceded)
        return PartOutcome(scope, rows, indexes, ceded, verdicts, tombstones, proved, skipped)


@dataclass(slots=True)
class Judgement:
    """What is known so far of one batch. Later stages add to it, and its owner then takes the `outcome`."""

    origins: Origins
    parts: list[Part]

    def refuse(self, index: int, reason: str) -> None:
        """Blocks a record that its destination will not take."""
        for part in self.parts:
            if index in part.indexes and (at := part.indexes.index(index)) not in part.ceded:
                part.violations.setdefault(at, []).append(Violation("", "destination_refused", reason))

    def blocked(self) -> set[int]:
        return {
            part.indexes[at]
            for part in self.parts
            for at, found in part.violations.items()
            if _any_blocks(found)
        }

    def outcome(self) -> Outcome:
        parts = [part.outcome() for part in self.parts]
        verdicts = [verdict for part in parts for verdict in part.verdicts]
        if len(parts) > 1:
            verdicts.sort(key=attrgetter("index"))
        return Outcome(self.origins, verdicts, parts, {note for part in self.parts for note in part.unjudged})


def _any_blocks(violations: list[Violation]) -> bool:
    return any(violation.blocks for violation in violations)
