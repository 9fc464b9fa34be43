"""What is wrong with a contract, or with another file of settings."""

from collections.abc import Sequence
from typing import NamedTuple

from covenant_stream.contract.wording import counted, printable
from covenant_stream.errors import CovenantError


class Finding(NamedTuple):
    level: str
    """`error` or `warning`."""
    path: str
    message: str
    line: int | None = None
    malformed: bool = False
    """The file does not have the format's shape, as opposed to saying something unenforceable."""
    file: str | None = None
    """The file that `line` is in, if that is another file of the contract."""

    def describe(self, source: str) -> str:
        source = self.file or source
        place = f"{source}:{self.line}" if self.line else source
        return printable(": ".join(part for part in (place, self.level, self.path, self.message) if part))


class ContractError(CovenantError):
    """A file that cannot be used as written, with everything that is wrong with it."""

    def __init__(self, source: str, findings: Sequence[Finding]) -> None:
        super().__init__(source, findings)
        self.source = source
        self.findings = list(findings)

    def __str__(self) -> str:
        errors = [finding.describe(self.source) for finding in self.findings if finding.level == "error"]
        if len(errors) == 1:
            return errors[0].replace(": error: ", ": ", 1)
        return "\n  ".join([f"{printable(self.source)} has {counted(len(errors), 'error')}:", *errors])
