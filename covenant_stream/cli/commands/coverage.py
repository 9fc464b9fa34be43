import re
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

import click

from covenant_stream.cli.catalog import consumers_flag, load_catalog, note
from covenant_stream.cli.flags import format_flag
from covenant_stream.cli.render.layout import table
from covenant_stream.contract.wording import as_json, printable, quoted
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.consumers import ConsumedField, TierCoverage, coverage_by_tier

Floors = dict[int | None, Fraction]
"""Percentages by tier; None is for every tier that has none of its own."""


def _floors(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> Floors:
    floors: Floors = {}
    for value in values:
        found = re.fullmatch(r"(?:([1-5])=)?([0-9]{1,3}(?:\.[0-9]{1,9})?)%?", value)
        if not found or Fraction(found[2]) > 100:
            raise click.BadParameter(f"{quoted(value)} is not a percentage such as 80, or 1=100 for tier 1")
        floors[int(found[1]) if found[1] else None] = Fraction(found[2])
    return floors


@click.command(
    epilog="""\b
Examples:
  covenant coverage contracts
  covenant coverage contracts --fail-under 50 --fail-under 1=100
"""
)
@click.argument("contracts", metavar="CONTRACTS")
@consumers_flag
@click.option(
    "--fail-under",
    metavar="[TIER=]PERCENT",
    multiple=True,
    callback=_floors,
    help="Exit 1 if a tier is below this. Repeatable.",
)
@format_flag("human", "json")
def command(contracts: str, consumers: tuple[str, ...], fail_under: Floors, output_format: str) -> int:
    """Show, by tier, how many consumed fields have a steward and a pinned version.

    CONTRACTS is a file or a folder. Manifests in that folder count, as do inline consumers.
    """
    loaded, manifests = load_catalog(contracts, consumers)
    tiers = coverage_by_tier(loaded, manifests)
    if not tiers:
        raise CovenantError(
            f"no consumer is declared for {printable(contracts)}; name manifests with --consumers"
        )
    for tier in sorted(filter(None, fail_under.keys() - {each.tier for each in tiers})):
        note(f"warning: --fail-under has no effect on tier {tier}, which has no consumer")
    failing = [
        each.tier
        for each in tiers
        if 100 * each.covered < fail_under.get(each.tier, fail_under.get(None, 0)) * len(each.fields)
    ]
    if output_format == "json":
        click.echo(
            as_json({"tiers": [each.as_json() | {"passed": each.tier not in failing} for each in tiers]})
        )
    else:
        click.echo("\n".join(_describe(tiers, failing, {each.id for each in loaded if len(each.models) > 1})))
    return int(bool(failing))


def _describe(
    tiers: Sequence[TierCoverage], failing: Sequence[int | None], with_models: Collection[str]
) -> Iterator[str]:
    """`with_models` are the contracts whose gaps need their model's name."""
    rows = [["tier", "fields", "with steward", "pinned", "covered", ""]]
    for each in tiers:
        counts = each.as_json()
        # Rounded down, so that a tier that fails never shows its threshold.
        share = f"{each.covered} ({100 * each.covered // len(each.fields)}%)"
        numbers = (str(counts[key]) for key in ("fields", "with_steward", "pinned"))
        rows.append([str(each.tier or "none"), *numbers, share, "FAIL" if each.tier in failing else ""])
    yield table(rows)
    for each in tiers:
        if each.gaps:
            yield f"\ngaps in tier {each.tier or 'none'}:"
        for gap in each.gaps:
            model = f" {gap.model}" if gap.model and gap.contract in with_models else ""
            yield printable(f"  {gap.contract}{model} {gap.field}: {_lacks(gap)}")


def _lacks(gap: ConsumedField) -> str:
    if gap.model is None:
        return "not in the contract"
    steward = [] if gap.has_steward else ["no steward"]
    return "; ".join(steward + ([f"not pinned by {', '.join(gap.unpinned)}"] if gap.unpinned else []))
