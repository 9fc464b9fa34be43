"""A running gate's contract file, and whether a new text in it may go live."""

import time
from collections.abc import Callable
from pathlib import Path

from covenant_stream.contract.documents import read_source
from covenant_stream.contract.model import Contract
from covenant_stream.errors import CovenantError

POLL_SECONDS = 0.4


class FileWatch:
    """Polls a file's content, because sizes, times and inodes can all stay equal across a change."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.text = read_source(path)
        self._seen: tuple[str | None, str] = (self.text, "")
        self._handled: tuple[str | None, str] = self._seen
        self._next_poll = 0.0
        # A pipe, as from the shell's <(...), can be read only once.
        self._rereadable = path.is_file()

    def changed(self, now: float, force: bool = False) -> bool:
        """Whether `text` is new. Raises `CovenantError`, once, if the file has become unreadable.

        A change counts when two polls in a row agree, as half a contract can be a valid, weaker one.
        """
        if not self._rereadable or (now < self._next_poll and not force):
            return False
        self._next_poll = now + POLL_SECONDS
        previous = self._seen
        try:
            self._seen = (read_source(self._path), "")
        except CovenantError as error:
            self._seen = (None, str(error))
        if not force and (self._seen != previous or self._seen == self._handled):
            return False
        self._handled = text, problem = self._seen
        if text is None:
            raise CovenantError(problem)
        self.text = text
        return True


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
