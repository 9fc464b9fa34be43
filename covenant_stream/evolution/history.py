"""A contract's past, from git."""

import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from covenant_stream.contract.findings import ContractError
from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import printable
from covenant_stream.errors import CovenantError
from covenant_stream.evolution import git
from covenant_stream.evolution.changes import Change
from covenant_stream.evolution.review import review
from covenant_stream.evolution.sources import File


class PastVersion(NamedTuple):
    commit: git.Commit
    contract: Contract | None
    """None if the file was no valid contract there."""
    changes: list[Change]
    """What changed since the last valid version."""
    problem: str | None = None


def versions_in_git(path: str | os.PathLike[str]) -> list[PastVersion]:
    """One entry for each commit of the current branch that changed any file of the contract, oldest first."""
    real = os.path.realpath(path)
    if not os.path.isfile(real):
        raise CovenantError(f"cannot read {printable(str(path))}: no such file")
    top = git.top_level(os.path.dirname(real))
    own = {commit.id: commit for commit in git.commits_of(git.path_in_repository(real, top), top)}
    if not own:
        raise CovenantError(f"{printable(str(path))} has never been committed")

    @cache
    def changing(other: str) -> dict[str, git.Commit]:
        return {commit.id: commit for commit in git.commits_of(other, top, follow=False)}

    versions: list[PastVersion] = []
    previous = None
    others: set[str] = set()
    for name in git.first_parents(top):
        commit = own.get(name) or next(
            (
                changing(each)[name]._replace(path=versions[-1].commit.path)
                for each in others
                if name in changing(each)
            ),
            None,
        )
        if commit is None or not (revision := git.Revision(name, top)).object_type(commit.path):
            continue
        others = set()
        try:
            contract = _load(revision, commit, others.add)
        except ContractError as error:
            versions.append(PastVersion(commit, None, [], str(error)))
            continue
        versions.append(PastVersion(commit, contract, review(previous, contract).changes))
        previous = contract
    return versions


def _load(revision: git.Revision, commit: git.Commit, on_needed: Callable[[str], None]) -> Contract:
    """Tells of a file that is missing too, since the commit that adds it mends the contract."""
    read_beside = revision.reader_beside(commit.path)

    def read(name: str) -> str | None:
        if not (other := git.path_beside(commit.path, name)).startswith(".."):
            on_needed(other)
        return read_beside(name)

    return File("", f"{commit.id[:12]}:{commit.path}", revision.read(commit.path), read).contract()
