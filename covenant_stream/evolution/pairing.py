"""Decides which old contract each new one is a version of."""

from collections.abc import Callable, Mapping

from semver import Version

from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import printable
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.sources import Catalog, Tree, contracts_in

Pair = tuple[Contract | None, Contract | None]


def pair_trees(old: Tree, new: Tree) -> tuple[list[Pair], list[str]]:
    """The pairs, and the files that were skipped as no contracts.

    A side may be missing only if both name the same path, so that a mistyped one cannot pass as an addition.
    """
    if old.location != new.location or old.files is new.files is None:
        old.require()
        new.require()
    if old.files is not None and new.files is not None and old.is_folder != new.is_folder:
        raise CovenantError(
            f"{printable(old.spec)} and {printable(new.spec)} must both be files, or both be folders"
        )
    before, after = (Catalog({}, []) if tree.files is None else contracts_in(tree) for tree in (old, new))
    if not before.contracts and not after.contracts:
        raise CovenantError(f"there is no contract in {printable(old.spec)} or {printable(new.spec)}")
    return pair_contracts(before.contracts, after.contracts), after.skipped


def pair_contracts(old: Mapping[str, Contract], new: Mapping[str, Contract]) -> list[Pair]:
    """Contracts by file name. They pair by id, so a file may move; what is left pairs by name."""
    olds, news = dict(old), dict(new)
    pairs: list[Pair] = []
    tests: tuple[Callable[[str, str], bool], ...] = (
        lambda before, after: before == after and old[before].id == new[after].id,
        lambda before, after: (old[before].id, old[before].version) == (new[after].id, new[after].version),
        lambda before, after: old[before].id == new[after].id,
        lambda before, after: before == after,
    )
    for belongs in tests:
        for after in list(news):
            if (before := next((name for name in olds if belongs(name, after)), None)) is not None:
                pairs.append((olds.pop(before), news.pop(after)))
    # Versions may sit side by side, as in orders.v2.yaml and orders.v3.yaml.
    pairs += [(_newest(old, contract.id), contract) for contract in news.values()]
    pairs += [(contract, _newest(new, contract.id)) for contract in olds.values()]
    return sorted(pairs, key=lambda pair: next(side.id for side in reversed(pair) if side))


def _newest(contracts: Mapping[str, Contract], contract_id: str) -> Contract | None:
    same = (contract for contract in contracts.values() if contract.id == contract_id)
    return max(same, key=lambda contract: Version.parse(contract.version), default=None)
