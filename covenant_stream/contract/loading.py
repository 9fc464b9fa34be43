"""From a file or its text to a contract."""

import os
from dataclasses import replace

from covenant_stream.contract.documents import parse_document, read_source
from covenant_stream.contract.findings import ContractError, Finding
from covenant_stream.contract.model import Contract
from covenant_stream.contract.parsing import contract_from_document


def lint_contract(
    text: str, source: str, *, allow_unenforced: bool = False
) -> tuple[Contract | None, list[Finding]]:
    """Everything that is wrong with a contract, in order of line, and the contract if none is an error."""
    findings: list[Finding] = []
    try:
        document = parse_document(text, source, findings)
    except ContractError as error:
        return None, error.findings
    if document is None:
        return None, [Finding("error", "", "the file is empty", malformed=True)]
    contract = replace(contract_from_document(document, findings), source=source, text=text)
    findings.sort(key=lambda finding: finding.line or 0)
    return None if any(finding.level == "error" for finding in findings) else contract, findings


def parse_contract(text: str, source: str = "<contract>", *, allow_unenforced: bool = False) -> Contract:
    """A contract from its YAML or JSON text. Raises `ContractError` with every problem in it."""
    contract, findings = lint_contract(text, source, allow_unenforced=allow_unenforced)
    if contract is None:
        raise ContractError(source, findings)
    return contract


def load_contract(path: str | os.PathLike[str], *, allow_unenforced: bool = False) -> Contract:
    """A contract from a file. Raises `CovenantError` if it cannot be read or enforced."""
    return parse_contract(read_source(path), str(path), allow_unenforced=allow_unenforced)
