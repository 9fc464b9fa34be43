"""The settings of one route: a raw topic, its contract, and where records go."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covenant_stream.config.connection import Connection
from covenant_stream.config.gate import GateOptions
from covenant_stream.config.settings import FILE, SWITCH, choice, setting, whole
from covenant_stream.errors import CovenantError

TRANSACTION_MS = 10_000
"""How long a worker that was killed can hold up readers, unless transaction.timeout.ms is set."""
_GROUP_PREFIX = "covenant-gate."


@dataclass(frozen=True, kw_only=True)
class Route:
    """Two routes are equal if they would run alike, whether flags, variables or a file described them."""

    gate: GateOptions
    connection: Connection
    to_connection: Connection | None = None
    raw: str = setting("TOPIC", "The raw topic.", key="from")
    valid: str = setting("TOPIC", "The validated topic.", key="to")
    dlq_topic: str | None = setting("TOPIC", "The dead-letter topic.")
    dlq: Path | None = setting(FILE, "Append dead letters to this file instead of a topic.")
    group: str | None = setting("NAME", "The consumer group.  [default: covenant-gate.<contract id>.<from>]")
    delivery: str = setting(
        choice("at-least-once", "exactly-once"),
        "What a crash or a rebalance may do to a record.",
        "at-least-once",
    )
    commit_interval_ms: int | None = setting(
        whole(0, 3_600_000, "MS"), "How long a cycle stays open.  [default: 500, or 100 for exactly-once]"
    )
    unique_store: str | None = setting(
        "URL", "A Redis or Valkey server that holds unique keys for all workers.", secret=True
    )
    create_topics: bool = setting(SWITCH, "Create the validated and dead-letter topics if need be.", False)
    exit_at_end: bool = setting(SWITCH, "Stop once all that the raw topic holds now is committed.", False)
    stats: Path | None = setting(FILE, "Keep the counts in this JSON file.")

    def __post_init__(self) -> None:
        for topic, what, flag in ((self.raw, "raw", "--from"), (self.valid, "validated", "--to")):
            if not topic:
                raise CovenantError(f"no {what} topic: give one with {flag} TOPIC")
        if (self.dlq_topic is None) == (self.dlq is None):
            raise CovenantError("give one place for dead letters: --dlq-topic TOPIC or --dlq FILE")
        if self.dlq is not None and self.exactly_once:
            raise CovenantError("a file cannot join a transaction: use --dlq-topic with exactly-once")
        topics = [self.raw, *self.outputs]
        if len(set(topics)) < len(topics):
            raise CovenantError(f"--from, --to and --dlq-topic must differ, but are {', '.join(topics)}")
        if self.exactly_once and self.commit_interval_ms:
            self._check_cycle_fits(self.commit_interval_ms)

    @property
    def exactly_once(self) -> bool:
        return self.delivery == "exactly-once"

    @property
    def output_connection(self) -> Connection:
        """To the cluster of the validated and dead-letter topics. `connection` is to the raw topic's."""
        return self.to_connection or self.connection

    @property
    def outputs(self) -> list[str]:
        return [self.valid] if self.dlq_topic is None else [self.valid, self.dlq_topic]

    @property
    def commit_seconds(self) -> float:
        """Exactly-once commits more often by default, as its readers see nothing until it does."""
        usual = 100 if self.exactly_once else 500
        return (usual if self.commit_interval_ms is None else self.commit_interval_ms) / 1000

    def group_for(self, contract_id: str) -> str:
        return self.group or f"{_GROUP_PREFIX}{contract_id}.{self.raw}"

    def is_default_group(self, group: str) -> bool:
        """Whether some contract id would give this route that group."""
        return group.startswith(_GROUP_PREFIX) and group.endswith(f".{self.raw}")

    def _check_cycle_fits(self, interval_ms: int) -> None:
        timeout = self.connection.properties.get("transaction.timeout.ms", str(TRANSACTION_MS))
        if timeout.isdecimal() and interval_ms >= int(timeout):
            raise CovenantError(
                "the broker would abort each cycle before its commit: lower --commit-interval-ms, "
                f"or add -X transaction.timeout.ms={interval_ms + TRANSACTION_MS}"
            )


def check_together(routes: Sequence[Route], groups: Sequence[str]) -> None:
    """What the routes of one worker must not share. A raw topic names its route in metrics."""
    shared = {
        "raw topic": [route.raw for route in routes],
        "group": groups,
        "dead-letter file": [str(route.dlq) for route in routes if route.dlq],
        "stats file": [str(route.stats) for route in routes if route.stats],
    }
    for what, names in shared.items():
        if repeated := [name for name in names if names.count(name) > 1]:
            raise CovenantError(f"two routes of one worker cannot share the {what} {repeated[0]}")
    leads_to = {(route.connection.brokers, route.raw): route.outputs for route in routes}
    for brokers, start in leads_to:
        reached = {start}
        for _ in routes:
            reached = {topic for raw in reached for topic in leads_to.get((brokers, raw), ())}
            if start in reached:
                raise CovenantError(f"the routes form a loop: what leaves {start} comes back to it")
