"""What a version number promises."""

import re

from semver import Version

from covenant_stream.contract.model import Contract
from covenant_stream.evolution.changes import BREAKING, INFO, RISKY

BUMPS = {BREAKING: "major", RISKY: "minor", INFO: "patch"}


def is_unversioned(contract: Contract) -> bool:
    """A schema that states no version is given 0.0.0."""
    return contract.version == "0.0.0" and not re.search(r"(?<![0-9.])0\.0\.0(?!\.?[0-9])", contract.text)


def compare(one: str, other: str) -> int:
    """Below zero if the first is older. Build metadata does not count."""
    return Version.parse(one).compare(other)


def is_enough(old: str, new: str, severity: str) -> bool:
    before, after = Version.parse(old), Version.parse(new)
    if after <= before:
        return False
    if after.finalize_version() == before.finalize_version():
        # A pre-release has promised nothing yet.
        return True
    parts = {BREAKING: 1, RISKY: 2, INFO: 3}[severity]
    return after.to_tuple()[:parts] != before.to_tuple()[:parts]


def least_version(old: str, severity: str) -> str:
    """The first release that is enough for a change of this severity."""
    before = Version.parse(old)
    if before.prerelease:
        return str(before.finalize_version())
    return str({BREAKING: before.bump_major, RISKY: before.bump_minor, INFO: before.bump_patch}[severity]())


def has_outgrown(pin: str, version: str) -> bool:
    """Whether a contract may have broken a consumer since the version that it verified."""
    pinned, current = Version.parse(pin), Version.parse(version)
    if pinned.major == current.major == 0:
        return current.minor > pinned.minor
    return current.major > pinned.major
