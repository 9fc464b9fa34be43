from pathlib import Path

import click

from covenant_stream.cli.flags import FILE, format_flag, option
from covenant_stream.contract.findings import Finding
from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import as_json, printable, quoted
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.manifests import Manifest


@click.command(
    epilog="""\b
Examples:
  covenant consumer-check contracts/consumers -c contracts/orders.yaml
"""
)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@option("-c", "--contract", type=FILE, required=True, help="The contract file.")
@format_flag("human", "json")
def command(paths: tuple[str, ...], contract: Path, output_format: str) -> int:
    """Check that consumer manifests still hold against a contract.

    Each PATH is a manifest or a folder of them. Exits 1 if one is stale, or if the JSON Schema or tool
    definition that it names no longer matches the contract.
    """
    from covenant_stream.contract.loading import load_contract
    from covenant_stream.evolution.consumer_schemas import check_schemas
    from covenant_stream.evolution.manifests import check_manifest, misspelt_ids
    from covenant_stream.evolution.sources import load_manifests

    loaded = load_contract(contract, allow_unenforced=True)
    results = [
        (manifest, [*check_manifest(manifest, loaded), *check_schemas(manifest, loaded)])
        for manifest in load_manifests(paths)
    ]
    # A misspelt id would otherwise be skipped as another contract's.
    for manifest, findings in results:
        findings.extend(misspelt_ids(manifest, loaded.id, [loaded]))
    if not any(manifest.uses_of(loaded.id) or findings for manifest, findings in results):
        raise CovenantError(
            f"no manifest in {printable(', '.join(paths))} consumes contract {quoted(loaded.id)}"
        )
    if output_format == "json":
        entries = [_as_entry(manifest, findings, loaded) for manifest, findings in results]
        click.echo(as_json({"contract": loaded.id, "version": loaded.version, "results": entries}))
    else:
        click.echo("\n".join(_describe(manifest, findings, loaded) for manifest, findings in results))
    return int(any(_is_stale(findings) for _, findings in results))


def _is_stale(findings: list[Finding]) -> bool:
    return any(finding.level == "error" for finding in findings)


def _as_entry(manifest: Manifest, findings: list[Finding], contract: Contract) -> dict[str, object]:
    return {
        "consumer": manifest.id,
        "source": printable(manifest.source),
        "consumes_contract": bool(manifest.uses_of(contract.id)),
        "findings": [{"level": each.level, "path": each.path, "message": each.message} for each in findings],
    }


def _describe(manifest: Manifest, findings: list[Finding], contract: Contract) -> str:
    subject = f"{manifest.id} ({manifest.source})"
    if not (manifest.uses_of(contract.id) or findings):
        return printable(f"SKIP {subject} — does not consume {contract.id}")
    verdict = f"{'FAIL' if _is_stale(findings) else 'OK'} {subject} [{contract.id} v{contract.version}]"
    details = (f"  {each.level}: {each.path}: {each.message}" for each in findings)
    return "\n".join(map(printable, (verdict, *details)))
