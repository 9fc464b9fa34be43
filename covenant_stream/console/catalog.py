"""The contracts on show, kept in step with their files, and who reads them."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from covenant_stream.contract.loading import parse_contract
from covenant_stream.contract.model import Contract
from covenant_stream.dead_letters.masking import Masker
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.consumers import by_tier, consumers_of
from covenant_stream.evolution.sources import load_manifests
from covenant_stream.gate.contract_file import FileWatch


class LiveCatalog:
    """`refresh` is for one thread; the attributes are replaced whole, so any may read them."""

    def __init__(self, paths: Sequence[Path], consumers: Sequence[str]) -> None:
        self._watches = {path: FileWatch(path) for path in paths}
        self._loaded = {path: self._parse(path) for path in self._watches}
        self._manifests = load_manifests(consumers)
        self.problems: dict[str, str | None] = {str(path): None for path in self._watches}
        self._publish()

    def refresh(self) -> None:
        """A file that has gone bad leaves its last good version in place."""
        for path, watch in self._watches.items():
            try:
                if watch.changed(time.monotonic()):
                    self._loaded[path] = self._parse(path)
                    self.problems[str(path)] = None
                    self._publish()
            except CovenantError as error:
                self.problems[str(path)] = str(error)

    def consumers(self, contract: Contract) -> list[dict[str, Any]]:
        return [
            {
                "id": reader.id,
                "owner": reader.owner,
                "tier": reader.tier,
                "fields": None
                if any(use.fields is None for use in reader.uses)
                else list(dict.fromkeys(path for use in reader.uses for path in use.paths)),
            }
            for reader in by_tier(consumers_of([contract], self._manifests))
        ]

    def _parse(self, path: Path) -> Contract:
        return parse_contract(self._watches[path].text, str(path), allow_unenforced=True)

    def _publish(self) -> None:
        self.contracts = {contract.id: contract for contract in self._loaded.values()}
        self.masker = Masker(self._loaded.values())
