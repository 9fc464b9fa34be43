from collections.abc import Iterator
from pathlib import Path

import click

from covenant_stream.cli.flags import FILE_OR_FOLDER, allow_unenforced_flag, format_flag
from covenant_stream.contract.documents import parse_document, read_source
from covenant_stream.contract.findings import ContractError, Finding
from covenant_stream.contract.loading import lint_contract
from covenant_stream.contract.model import Contract
from covenant_stream.contract.reuse import is_types_file
from covenant_stream.contract.wording import as_json, counted, printable
from covenant_stream.errors import CovenantError


@click.command(
    epilog="""\b
Examples:
  covenant validate contracts/orders.yaml
  covenant validate contracts --format json
  covenant validate worker.yaml
"""
)
@click.argument("paths", metavar="PATH...", nargs=-1, type=FILE_OR_FOLDER)
@click.option("--config", type=FILE_OR_FOLDER, help="A worker's config file, or a folder of them.")
@allow_unenforced_flag
@format_flag("human", "json")
def command(paths: tuple[Path, ...], config: Path | None, allow_unenforced: bool, output_format: str) -> int:
    """Report everything that is wrong with contracts, and run their examples.

    A PATH is a file or a folder. Exits 1 if a contract cannot be enforced or an example is wrong, and 2 if a
    file does not have a contract's shape. A worker's config is checked with its contracts and topic names,
    and exits 1 for any error.
    """
    from covenant_stream.config.validation import check_config, is_worker_config

    if not (paths or config):
        raise click.UsageError("Missing argument 'PATH...'.")
    configs = [*filter(None, [config]), *filter(is_worker_config, paths)]
    paths = tuple(path for path in paths if path not in configs)
    checked = [each for path in configs for each in check_config(path)]
    results = [(str(path), *_lint(path, allow_unenforced)) for given in paths for path in _files(given)]
    contracts = [contract for _, contract, _ in results if contract]
    results += [(source, None, found) for path in paths for source, found in _manifests(path, contracts)]
    malformed = [(source, found) for source, _, found in results if any(one.malformed for one in found)]
    if output_format == "json":
        click.echo(
            as_json([_as_entry(source, one) for source, _, found in [*checked, *results] for one in found])
        )
    else:
        for source, routes, found in checked:
            click.echo(_describe_config(source, routes, found))
        for source, contract, found in results:
            if (source, found) not in malformed:
                click.echo(_describe(source, contract, found))
    if malformed:
        raise click.ClickException(
            "\n".join(str(ContractError(source, found)) for source, found in malformed)
        )
    sound = not any(one.level == "error" for each in checked for one in each.findings)
    return 0 if sound and all(contract for _, contract, _ in results) else 1


def _manifests(path: Path, contracts: list[Contract]) -> Iterator[tuple[str, list[Finding]]]:
    """A folder's manifests that do not hold against these contracts."""
    if path.is_dir():
        from covenant_stream.cli.catalog import faulty_manifests
        from covenant_stream.evolution.sources import read_tree

        yield from faulty_manifests(read_tree(str(path)), contracts)


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        # A pre-commit hook names whichever files changed.
        if _holds_types(path):
            why = "a file of types is checked with the contracts that import it"
            click.echo(f"covenant: skipped {printable(str(path))}: {why}", err=True)
        else:
            yield path
        return
    from covenant_stream.cli.catalog import note_skipped
    from covenant_stream.evolution.sources import contract_files, read_tree

    files, skipped = contract_files(read_tree(str(path)))
    note_skipped(skipped)
    if not files:
        raise CovenantError(f"there is no contract in {printable(str(path))}")
    yield from (Path(file.source) for file in files)


def _holds_types(path: Path) -> bool:
    try:
        return path.is_file() and is_types_file(parse_document(read_source(path), str(path), []))
    except ContractError:
        return False


def _lint(path: Path, allow_unenforced: bool) -> tuple[Contract | None, list[Finding]]:
    try:
        contract, findings = lint_contract(read_source(path), str(path), allow_unenforced=allow_unenforced)
    except ContractError as error:
        return None, error.findings
    if contract and any(model.examples for model in contract.models.values()):
        from covenant_stream.sampling.examples import run_examples

        findings += run_examples(contract)
    return None if any(each.level == "error" for each in findings) else contract, findings


def _as_entry(source: str, finding: Finding) -> dict[str, object]:
    entry = {"level": finding.level, "path": finding.path, "message": finding.message, "file": source}
    entry |= {"file": finding.file} if finding.file else {}
    return {**entry, "line": finding.line} if finding.line else dict(entry)


def _describe(source: str, contract: Contract | None, findings: list[Finding]) -> str:
    errors = sum(finding.level == "error" for finding in findings)
    if contract is None:
        verdict = f"FAIL {source} — {counted(errors, 'error')}."
    else:
        remarks = counted(len(findings), "warning") if findings else "no findings"
        verdict = f"OK {contract.id} v{contract.version} — {remarks}."
        findings = [*findings, *_notes_on_speed(contract)]
    return "\n".join([*(finding.describe(source) for finding in findings), printable(verdict)])


def _describe_config(source: str, routes: int, findings: list[Finding]) -> str:
    if any(finding.level == "error" for finding in findings):
        return _describe(source, None, findings)
    verdict = printable(f"OK {source} — {counted(routes, 'route')}.")
    return "\n".join([*(finding.describe(source) for finding in findings), verdict])


def _notes_on_speed(contract: Contract) -> list[Finding]:
    from covenant_stream.engine.slow_terms import slow_terms

    return [
        Finding("note", path, message, contract.lines.get(path)) for path, message in slow_terms(contract)
    ]
