"""Who reads a contract: its inline consumers and the manifests that name it, as one list."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from covenant_stream.contract.model import Contract, Field
from covenant_stream.evolution.manifests import TIERS, Manifest, Use
from covenant_stream.evolution.paths import Keys, locations, related
from covenant_stream.evolution.versions import compare


class Consumer(NamedTuple):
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


def _inline_manifests(contract: Contract) -> Iterator[Manifest]:
    for each in contract.consumers:
        use = Use(contract.id, each.model, each.fields or None, each.branching_on, each.verified)
        yield Manifest(each.id, (use,), each.owner, each.description, each.tier, contract.source)


def consumers_of(versions: Sequence[Contract], manifests: Iterable[Manifest] = ()) -> list[Consumer]:
    """The consumers of any of these versions of one contract, by id.

    Declarations of one id add up and the strictest tier holds, so that no change can excuse itself.
    """
    ids = [contract.id for contract in versions]
    separate = [manifest for manifest in manifests if manifest.uses_of(*ids)]
    declared = [*separate, *(manifest for contract in versions for manifest in _inline_manifests(contract))]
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
