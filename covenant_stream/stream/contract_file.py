"""A running gate's contract file, and whether a new text in it may go live."""

import time
from collections.abc import Callable
from pathlib import Path

from covenant_stream.contract.model import Contract
from covenant_stream.errors import CovenantError
from covenant_stream.stream.reload import FileWatch


class ContractFile:
    def __init__(
        self, path: Path, parse: Callable[[str, str], Contract], require_version_bump: bool = False
    ) -> None:
        self._path, self._parse = path, parse
        self._require_version_bump = require_version_bump
        self._watch = FileWatch(path)
        self._once_live: set[str] = set()

    def read(self) -> Contract:
        return self._parse(self._watch.text, str(self._path))

    def successor(self, live: Contract, force: bool) -> Contract | None:
        """None if the file has not changed. Raises `CovenantError` for one that must not go live."""
        if not self._watch.changed(time.monotonic(), force):
            return None
        contract = self.read()
        if self._require_version_bump:
            from covenant_stream.evolution.review import bump_shortfall

            # Going back to what this gate has already enforced is the way out of a bad change.
            self._once_live.add(live.hash)
            if contract.hash not in self._once_live and (shortfall := bump_shortfall(live, contract)):
                raise CovenantError(f"{shortfall} (--require-version-bump)")
        return contract
