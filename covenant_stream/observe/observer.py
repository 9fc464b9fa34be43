"""What a gate tells those who watch it: metrics, the stats file, the summary."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING

from covenant_stream.contract.model import Contract
from covenant_stream.engine.batch import Origins
from covenant_stream.engine.verdict import Outcome
from covenant_stream.unique.window import Window

if TYPE_CHECKING:
    from covenant_stream.engine.quality import Measured


def new_run_id() -> str:
    return os.urandom(6).hex()


def per_rule(violations: Counter[tuple[str, str]], most: int | None = None) -> list[dict[str, str | int]]:
    """Counts by label and rule as JSON, the largest first."""
    return [
        {"field": label, "rule": rule, "count": count}
        for (label, rule), count in violations.most_common(most)
    ]


@dataclass(slots=True)
class Tally:
    """One contract version's verdicts since the last commit. Each record is in exactly one count."""

    contract: Contract
    model: str
    passed: int = 0
    blocked: int = 0
    warned: int = 0
    tombstones: int = 0
    proved: int = 0
    violations: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By label and rule."""
    blocking_violations: int = 0
    skipped: Counter[tuple[str, str]] = field(default_factory=Counter)
    """As in `Outcome`."""
    batches: list[tuple[int, float]] = field(default_factory=list)
    """The size of each batch, and the seconds that judging it took."""
    origins: list[Origins] = field(default_factory=list)
    measured: "Measured | None" = None
    """Only if the model has quality thresholds or SLAs."""
    shadow_records: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the live contract's verdict and the candidate's."""
    shadow_violations: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def records(self) -> int:
        return self.passed + self.blocked + self.warned + self.tombstones

    def add(self, outcome: Outcome, seconds: float) -> None:
        found = [violation for verdict in outcome.verdicts for violation in verdict.violations]
        self.violations.update(map(attrgetter("label", "rule"), found))
        self.blocking_violations += sum([violation.count for violation in found if violation.blocks])
        for violation in found:
            if violation.count > 1:
                self.violations[violation.label, violation.rule] += violation.count - 1
        blocked = sum(map(attrgetter("blocked"), outcome.verdicts))
        self.blocked += blocked
        self.warned += len(outcome.verdicts) - blocked
        self.tombstones += outcome.tombstones
        self.passed += outcome.count - outcome.tombstones - len(outcome.verdicts)
        self.proved += outcome.proved
        if outcome.skipped:
            self.skipped.update(outcome.skipped)
        self.batches.append((outcome.count, seconds))


class Observer:
    """Override what you need. Calls come from the thread that runs the gate."""

    def contract_live(self, contract: Contract, model: str) -> None:
        """At the start, and after each good reload."""

    def reload_refused(self, kept: Contract, reason: str) -> None:
        """The file changed, but `kept` stays in force."""

    def shadow_live(self, candidate: Contract) -> None:
        """This contract now runs in shadow."""

    def breaker_opened(self, reason: str) -> None:
        """The gate is paused."""

    def breaker_closed(self, cause: str | None) -> None:
        """The gate has resumed; or, with no cause, it has started with a breaker."""

    def offered(self, origins: Origins) -> None:
        """These records are about to be judged. `UnavailableError` from here makes them wait."""

    def committed(self, tally: Tally, window: Window | None) -> None:
        """These records have reached their destinations for good."""

    def aborted(self, tallies: Collection[Tally]) -> None:
        """These records were judged, but will be offered again."""

    def released(self, partitions: Collection[int]) -> None:
        """These partitions are no longer this gate's."""

    def idle(self) -> None:
        """The gate can read its input, and all that it has read is committed."""

    def tick(self) -> None:
        """Time has passed, with or without records."""

    def close(self) -> None:
        """The gate has stopped."""
