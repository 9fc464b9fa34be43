"""Which changes reach which consumers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from covenant_stream.contract.model import Contract
from covenant_stream.evolution.changes import BREAKING, INFO, PRODUCERS, Change, worst
from covenant_stream.evolution.consumers import Consumer


class Impact(NamedTuple):
    consumer: Consumer
    severity: str
    fields: list[str]
    paths: list[str]

    def as_json(self) -> dict[str, Any]:
        return self.consumer.as_json() | {
            "severity": self.severity,
            "fields": self.fields,
            "changes": self.paths,
        }


def impact_on(consumer: Consumer, changes: Sequence[Change], versions: Sequence[Contract]) -> Impact | None:
    hits = [(change, severity) for change in changes if (severity := _felt(change, consumer, versions))]
    if not hits:
        return None
    return Impact(
        consumer,
        worst(severity for _, severity in hits) or INFO,
        sorted({change.site.label for change, _ in hits if change.site.label}),
        sorted({change.path for change, _ in hits}),
    )


def _felt(change: Change, consumer: Consumer, versions: Sequence[Contract]) -> str | None:
    """How severe the change is for this consumer, if it reaches it."""
    site = change.site
    if change.impact == PRODUCERS or change.administrative or site.consumer not in (None, consumer.id):
        return None
    if site.model is None:
        return change.severity
    roots = [contract.models[site.model].root for contract in versions if site.model in contract.models]
    if not site.keys:
        return change.severity if any(use.covers(site.model) for use in consumer.uses) else None
    if change.new_values and consumer.branches_on(site.model, roots, site.keys):
        return BREAKING
    return change.severity if consumer.reads(site.model, roots, site.keys) else None
