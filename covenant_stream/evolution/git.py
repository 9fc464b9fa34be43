"""Reads files as they were at a git revision, without touching the working tree."""

import os
import posixpath
import subprocess
from typing import NamedTuple

from covenant_stream.contract.documents import MAX_SOURCE_BYTES, decode_source
from covenant_stream.contract.files import Reader
from covenant_stream.contract.wording import printable, quoted
from covenant_stream.errors import CovenantError


class Commit(NamedTuple):
    id: str
    date: str
    """The committer's date, in ISO 8601."""
    author: str
    subject: str
    path: str
    """What the file was called there, from the top of the repository."""


def _run(
    arguments: list[str], folder: str | None = None, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    try:
        command = ["git", "--literal-pathspecs", *arguments]
        return subprocess.run(command, input=stdin, cwd=folder, capture_output=True, check=False)
    except FileNotFoundError as error:
        raise CovenantError("git is needed to read a revision, and it is not installed") from error


def _output(arguments: list[str], folder: str | None = None, stdin: bytes = b"") -> bytes:
    done = _run(arguments, folder, stdin)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CovenantError(f"git {arguments[0]} failed: {printable(reason)}")
    return done.stdout


def top_level(folder: str | None = None) -> str:
    return os.fsdecode(_output(["rev-parse", "--show-toplevel"], folder)).removesuffix("\n")


def path_in_repository(path: str, top: str) -> str:
    """A local path as git names it. A link keeps its own name."""
    parent, name = os.path.split(os.path.abspath(path))
    return os.path.relpath(os.path.join(os.path.realpath(parent), name), top).replace(os.sep, "/")


def path_beside(path: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), name))


class Revision:
    """Paths are from the top of the repository."""

    def __init__(self, name: str, top: str) -> None:
        self._name, self._top = name, top
        found = _run(["rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{tree}}"], top)
        # Before the first commit, HEAD holds nothing.
        if found.returncode and name != "HEAD":
            hint = "in a shallow clone, fetch it first"
            raise CovenantError(f"git knows no revision {quoted(name)}; {hint}")
        self._tree = found.stdout.decode().strip()

    def object_type(self, path: str) -> str | None:
        """`blob`, `tree`, or None if nothing is there."""
        found = self._find(path)
        return found[1] if found else None

    def files(self, path: str) -> list[str]:
        """Every file under a folder, relative to it."""
        found = self._find(path)
        listing = _output(["ls-tree", "-r", "-z", "--name-only", found[0]], self._top) if found else b""
        return [os.fsdecode(name) for name in listing.split(b"\0") if name]

    def read(self, path: str) -> str:
        found, source = self._find(path), f"{self._name}:{path}"
        if found is None or found[1] != "blob":
            raise CovenantError(f"cannot read {printable(source)}: no such file in that revision")
        if int(found[2]) > MAX_SOURCE_BYTES:
            raise CovenantError(
                f"{printable(source)} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB"
            )
        return decode_source(_output(["cat-file", "blob", found[0]], self._top), source)

    def reader_beside(self, path: str) -> Reader:
        """Reads the other files of the contract at `path`, as they were in this revision."""

        def read(name: str) -> str | None:
            other = path_beside(path, name)
            if other.partition("/")[0] == "..":
                raise CovenantError("it is outside the repository, so no revision has it")
            return self.read(other) if self._find(other) else None

        return read

    def _find(self, path: str) -> list[str] | None:
        """The object's id, type and size."""
        if not self._tree or "\n" in path:
            return None
        asked = os.fsencode(f"{self._tree}:{'' if path == '.' else path}\n")
        answer = _output(["cat-file", "--batch-check", "--follow-symlinks"], self._top, asked)
        words = os.fsdecode(answer).partition("\n")[0].split(" ")
        return words if len(words) == 3 and words[1] in ("blob", "tree") and words[2].isdigit() else None


def first_parents(top: str) -> list[str]:
    """The id of every commit of the current branch, oldest first."""
    return _output(["rev-list", "--first-parent", "--reverse", "HEAD", "--"], top).decode().split()


def commits_of(path: str, top: str, follow: bool = True) -> list[Commit]:
    """The commits of the current branch that changed a file, oldest first.

    `follow` goes through its renames. Without it, a rename or a deletion is one more change.
    """
    options = ["--first-parent", "-m", "--no-show-signature", "--name-only", "-z"]
    options += ["--follow", "--diff-filter=d"] if follow else ["--no-follow"]
    log = _output(["log", *options, "--format=%H%x00%cI%x00%an%x00%s", "--", path], top)
    parts = [os.fsdecode(part) for part in log.split(b"\0")]
    entries = zip(*[iter(parts)] * len(Commit._fields), strict=False)
    return [Commit(*entry)._replace(path=entry[-1].removeprefix("\n")) for entry in entries][::-1]
