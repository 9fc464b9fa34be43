"""The verdicts stage: gathers what the other stages find, and puts it in order."""

from collections import Counter
from dataclasses import dataclass, field

from covenant_stream.engine.rows import Rows
from covenant_stream.engine.verdict import Outcome, Verdict, Violation


@dataclass(slots=True)
class Judgement:
    """What is known so far of one batch. Stages `add` to it, and its owner then takes the `outcome`."""

    rows: Rows
    violations: dict[int, list[Violation]]
    """By the row's index. A clean row has no entry."""
    skipped: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, index: int, violation: Violation) -> None:
        """A row's violations are listed in the contract's order, whichever stage found them."""
        found = self.violations.setdefault(index, [])
        place = next((at for at, other in enumerate(found) if other.order > violation.order), len(found))
        found.insert(place, violation)

    def blocked(self) -> set[int]:
        return {index for index, found in self.violations.items() if found[0].blocks or _any_blocks(found)}

    def outcome(self) -> Outcome:
        rows, blocked = self.rows, self.blocked()
        verdicts = [
            Verdict(index, self.violations[index], index in blocked, *rows.evidence(index))
            for index in sorted(self.violations)
        ]
        # A tombstone that has a verdict is counted as blocked or warned.
        tombstones = rows.tombstones and rows.tombstones - sum(map(rows.is_tombstone, self.violations))
        return Outcome(rows, verdicts, tombstones, rows.count - len(rows.unproved), self.skipped)


def _any_blocks(violations: list[Violation]) -> bool:
    return any(violation.blocks for violation in violations)
