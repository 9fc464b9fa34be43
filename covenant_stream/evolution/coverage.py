"""How many of the fields that consumers read have a steward and a pinned version."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from covenant_stream.contract.model import Contract
from covenant_stream.evolution.consumers import Consumer, consumers_of
from covenant_stream.evolution.manifests import TIERS, Manifest, Use
from covenant_stream.evolution.paths import Keys, resolve
from covenant_stream.evolution.versions import has_outgrown


class ConsumedField(NamedTuple):
    contract: str
    model: str | None
    """None if the contract has no such field."""
    field: str
    has_steward: bool
    unpinned: tuple[str, ...]
    """Its readers of this tier whose `verified` is missing or stale."""

    @property
    def covered(self) -> bool:
        return self.has_steward and not self.unpinned


class TierCoverage(NamedTuple):
    tier: int | None
    fields: list[ConsumedField]

    @property
    def gaps(self) -> list[ConsumedField]:
        return [field for field in self.fields if not field.covered]

    @property
    def covered(self) -> int:
        return len(self.fields) - len(self.gaps)

    def as_json(self) -> dict[str, Any]:
        return {
            "tier": self.tier,
            "fields": len(self.fields),
            "with_steward": sum(field.has_steward for field in self.fields),
            "pinned": sum(not field.unpinned for field in self.fields),
            "covered": self.covered,
            "share": self.covered / len(self.fields),
            "gaps": [field._asdict() for field in self.gaps],
        }


def coverage_by_tier(contracts: Iterable[Contract], manifests: Sequence[Manifest] = ()) -> list[TierCoverage]:
    """A field counts once in each tier that reads it. Consumers with no tier come last."""
    tiers: dict[int | None, dict[tuple[str, str | None, Keys], ConsumedField]] = {}
    for contract in contracts:
        for consumer in consumers_of([contract], manifests):
            fields = tiers.setdefault(consumer.tier, {})
            for keys, field in _consumed(contract, consumer):
                known = fields.setdefault((contract.id, field.model, keys), field)
                unpinned = tuple(sorted({*known.unpinned, *field.unpinned}))
                fields[contract.id, field.model, keys] = known._replace(unpinned=unpinned)
    return [TierCoverage(tier, list(tiers[tier].values())) for tier in (*TIERS, None) if tiers.get(tier)]


def _consumed(contract: Contract, consumer: Consumer) -> Iterator[tuple[Keys, ConsumedField]]:
    # An inline entry and a manifest of one consumer add up, so one pin is enough.
    pins = [use.verified for use in consumer.uses if use.verified]
    pinned = pins and not any(has_outgrown(pin, contract.version) for pin in pins)
    unpinned = () if pinned else (consumer.id,)
    for use in consumer.uses:
        for model, keys, path, has_steward in _fields(contract, use):
            yield keys, ConsumedField(contract.id, model, path, has_steward, unpinned)


def _fields(contract: Contract, use: Use) -> Iterator[tuple[str | None, Keys, str, bool]]:
    """A whole model counts as its top-level fields, and a steward answers for all below its field."""
    models = [model for model in contract.models.values() if use.covers(model.name)]
    whole = dict.fromkeys(name for model in models for name in model.fields) or ("*",)
    for path in whole if use.fields is None else use.paths:
        routes = {model.name: route for model in models if (route := resolve(model.root, path)).complete}
        for name, route in routes.items():
            yield name, route.keys, path, any((field.steward or "").strip() for field in route.fields)
        if not routes:
            yield None, (path,), path, False
