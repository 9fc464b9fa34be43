"""A running gate's contract files, and whether a change to them may go live."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from covenant_stream.contract.documents import read_source
from covenant_stream.contract.files import disk_reader
from covenant_stream.contract.model import Contract
from covenant_stream.errors import CovenantError

POLL_SECONDS = 0.4
_MAIN = ""

Parse = Callable[..., Contract]
"""`parse_contract`, with its options bound."""


class _Unreadable(NamedTuple):
    reason: str


_Contents = dict[str, str | _Unreadable | None]
"""By path from the contract's folder. None is a file that is not there."""


class FileWatch:
    """Polls a contract's files by content, as sizes, times and inodes can all stay equal across a change."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_other = disk_reader(str(path))
        self.text = read_source(path)
        self._seen: _Contents = {_MAIN: self.text}
        self._handled = self._seen
        self._next_poll = 0.0
        # A pipe, as from the shell's <(...), can be read only once.
        self._rereadable = path.is_file()

    def changed(self, now: float, force: bool = False) -> bool:
        """Whether a file is new. Raises `CovenantError`, once, if the contract's own has become unreadable.

        A change counts when two polls in a row agree, as half a contract can be a valid, weaker one.
        """
        if not self._rereadable or (now < self._next_poll and not force):
            return False
        self._next_poll = now + POLL_SECONDS
        previous, self._seen = self._seen, {name: self._look(name) for name in self._seen}
        if not force and (self._seen != previous or self._seen == self._handled):
            return False
        self._handled = self._seen
        self.text = _text_of(self._seen[_MAIN]) or ""
        return True

    def load(self, parse: Parse) -> Contract:
        """The contract as last polled. From now on, the files that it asked for are the ones watched."""
        asked: _Contents = {_MAIN: self.text}

        def read(name: str) -> str | None:
            asked[name] = self._handled[name] if name in self._handled else self._look(name)
            return _text_of(asked[name])

        try:
            return parse(self.text, str(self._path), read=read)
        finally:
            self._seen = self._handled = asked

    def reload(self, parse: Parse, now: float, force: bool = False) -> Contract | None:
        """None if nothing has changed. Raises `CovenantError`, once, if the files do not make a contract."""
        if not self.changed(now, force):
            return None
        polled = self._handled
        try:
            contract = self.load(parse)
        except CovenantError:
            if force or self._seen.keys() <= polled.keys():
                raise
        else:
            if force or self._seen.keys() <= polled.keys():
                return contract
        # A file that is named for the first time has been seen only once, and may be half written.
        self._handled = {}
        return None

    def _look(self, name: str) -> str | _Unreadable | None:
        try:
            return read_source(self._path) if name == _MAIN else self._read_other(name)
        except CovenantError as error:
            return _Unreadable(str(error))


def _text_of(content: str | _Unreadable | None) -> str | None:
    if isinstance(content, _Unreadable):
        raise CovenantError(content.reason)
    return content


class ContractFile:
    def __init__(self, path: Path, parse: Parse, require_version_bump: bool = False) -> None:
        self._parse = parse
        self._require_version_bump = require_version_bump
        self._watch = FileWatch(path)
        self._once_live: set[str] = set()

    def read(self) -> Contract:
        return self._watch.load(self._parse)

    def successor(self, live: Contract, force: bool) -> Contract | None:
        """None if the file has not changed. Raises `CovenantError` for one that must not go live."""
        if (contract := self._watch.reload(self._parse, time.monotonic(), force)) is None:
            return None
        if self._require_version_bump:
            from covenant_stream.evolution.review import bump_shortfall

            # Going back to what this gate has already enforced is the way out of a bad change.
            self._once_live.add(live.hash)
            if contract.hash not in self._once_live and (shortfall := bump_shortfall(live, contract)):
                raise CovenantError(f"{shortfall} (--require-version-bump)")
        return contract
