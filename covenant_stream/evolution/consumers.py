"""Who reads a contract, by its inline consumers and by manifests, and whether what they read is covered.

A field is covered if it has a steward, and its readers have pinned a version.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from covenant_stream.contract.model import Contract, Field
from covenant_stream.evolution.manifests import TIERS, Manifest, Use
from covenant_stream.evolution.paths import Keys, locations, readable, related, resolve
from covenant_stream.evolution.versions import compare, has_outgrown


class Consumer(NamedTuple):
    """One reader of a contract, with all that its manifests and inline entries declare."""

    id: str
    owner: str | None
    tier: int | None
    uses: tuple[Use, ...]
    acknowledgements: tuple[tuple[str, ...], ...]
    """For each of its manifests, the versions acknowledged there."""

    def has_acknowledged(self, version: str) -> bool:
        """Every manifest under its id must agree, or anyone could add one that does."""
        return bool(self.acknowledgements) and all(
            any(compare(each, version) == 0 for each in versions) for versions in self.acknowledgements
        )

    def reads(self, model: str, roots: Sequence[Field], keys: Keys) -> bool:
        """`roots` are the versions of the model in which to look its paths up."""
        return any(
            use.covers(model) and (use.fields is None or _touches(use.paths, roots, keys))
            for use in self.uses
        )

    def branches_on(self, model: str, roots: Sequence[Field], keys: Keys) -> bool:
        return any(use.covers(model) and _touches(use.branching_on, roots, keys) for use in self.uses)

    def as_json(self) -> dict[str, Any]:
        entry = {"consumer": self.id, "owner": self.owner, "tier": self.tier}
        return {key: value for key, value in entry.items() if value is not None}


def _touches(paths: Iterable[str], roots: Sequence[Field], keys: Keys) -> bool:
    return any(related(place, keys) for path in paths for place in locations(roots, path))


def inline_manifests(contract: Contract) -> Iterator[Manifest]:
    for each in contract.consumers:
        use = Use(contract.id, each.model, each.fields or None, each.branching_on, each.verified)
        yield Manifest(each.id, (use,), each.owner, each.description, each.tier, contract.source)


def consumers_of(versions: Sequence[Contract], manifests: Iterable[Manifest] = ()) -> list[Consumer]:
    """The consumers of any of these versions of one contract, by id.

    Declarations of one id add up and the strictest tier holds, so that no change can excuse itself.
    """
    ids = [contract.id for contract in versions]
    separate = [manifest for manifest in manifests if manifest.uses_of(*ids)]
    declared = [*separate, *(manifest for contract in versions for manifest in inline_manifests(contract))]
    consumers = []
    for name in sorted({manifest.id for manifest in declared}):
        own = [manifest for manifest in declared if manifest.id == name]
        consumers.append(
            Consumer(
                name,
                next((manifest.owner for manifest in own if manifest.owner), None),
                min((manifest.tier for manifest in own if manifest.tier), default=None),
                tuple(use for manifest in own for use in manifest.uses_of(*ids)),
                tuple(
                    tuple(use.acknowledged for use in manifest.uses_of(*ids) if use.acknowledged)
                    for manifest in separate
                    if manifest.id == name
                ),
            )
        )
    return consumers


def readers_of(
    contract: Contract, model: str, field: str | None = None, manifests: Iterable[Manifest] = ()
) -> list[Consumer]:
    """Who reads a field (by its label, such as `lines[].sku`), a parent or a child of it; tier 1 first.

    With no field, or one that the model does not declare, that is everyone who reads the model.
    """
    roots = [contract.model(model).root]
    places = locations(roots, field or "")
    readers = [
        consumer
        for consumer in consumers_of([contract], manifests)
        if any(consumer.reads(model, roots, keys) for keys in places)
        or (not places and any(use.covers(model) for use in consumer.uses))
    ]
    return by_tier(readers)


def by_tier(consumers: Iterable[Consumer]) -> list[Consumer]:
    """Tier 1 first, and those with none last."""
    return sorted(consumers, key=lambda consumer: consumer.tier or TIERS.stop)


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
        routes = {
            model.name: route
            for model in models
            if (route := resolve(readable(contract, model.name), path)).complete
        }
        for name, route in routes.items():
            yield name, route.keys, path, any((field.steward or "").strip() for field in route.fields)
        if not routes:
            yield None, (path,), path, False
