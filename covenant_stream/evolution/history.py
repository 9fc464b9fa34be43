"""A contract's past, from git."""

import os
from typing import NamedTuple

from covenant_stream.contract.findings import ContractError
from covenant_stream.contract.loading import parse_contract
from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import printable
from covenant_stream.errors import CovenantError
from covenant_stream.evolution import git
from covenant_stream.evolution.changes import Change
from covenant_stream.evolution.review import review


class PastVersion(NamedTuple):
    commit: git.Commit
    contract: Contract | None
    """None if the file was no valid contract there."""
    changes: list[Change]
    """What changed since the last valid version."""
    problem: str | None = None


def versions_in_git(path: str | os.PathLike[str]) -> list[PastVersion]:
    """One entry for each commit of the current branch that changed the file, oldest first."""
    real = os.path.realpath(path)
    if not os.path.isfile(real):
        raise CovenantError(f"cannot read {printable(str(path))}: no such file")
    top = git.top_level(os.path.dirname(real))
    versions = []
    previous = None
    for commit in git.commits_of(git.path_in_repository(real, top), top):
        try:
            text = git.Revision(commit.id, top).read(commit.path)
            contract = parse_contract(text, f"{commit.id[:12]}:{commit.path}", allow_unenforced=True)
        except ContractError as error:
            versions.append(PastVersion(commit, None, [], str(error)))
            continue
        versions.append(PastVersion(commit, contract, review(previous, contract).changes))
        previous = contract
    if not versions:
        raise CovenantError(f"{printable(str(path))} has never been committed")
    return versions
