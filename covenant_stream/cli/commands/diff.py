from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from covenant_stream.cli.catalog import consumers_flag, note, note_idle_flags, note_skipped, note_strangers
from covenant_stream.cli.flags import Sectioned, format_flag
from covenant_stream.cli.flags.data import data_flags
from covenant_stream.cli.flags.gate import cluster_flags, decoding_flags
from covenant_stream.cli.render.diff_github import render_github, render_markdown
from covenant_stream.cli.render.diff_text import render_text
from covenant_stream.contract.documents import is_descriptor_set
from covenant_stream.contract.findings import ContractError
from covenant_stream.contract.wording import as_json, quoted
from covenant_stream.evolution.manifests import Manifest
from covenant_stream.evolution.review import Review, review
from covenant_stream.evolution.sources import (
    SCHEMA_SUFFIXES,
    Pair,
    load_manifests,
    manifests_in,
    pair_trees,
    read_tree,
)

if TYPE_CHECKING:
    from covenant_stream.evolution.trial import Trial

_GATES = ("breaking", "risky", "any", "never", "breaking-with-consumers", "unapproved")


@click.command(
    cls=Sectioned,
    epilog="""\b
Examples:
  covenant diff main:contracts/orders.yaml contracts/orders.yaml
  covenant diff main:contracts contracts --fail-on unapproved
  covenant diff old.yaml new.yaml --against orders.ndjson
  covenant diff old.yaml new.yaml --against orders.raw --brokers localhost:9092
""",
)
@click.argument("old")
@click.argument("new")
@consumers_flag
@click.option(
    "--fail-on", type=click.Choice(_GATES), default=_GATES[0], show_default=True, help="When to exit 1."
)
@format_flag("human", "json", "markdown", "github")
@click.option(
    "--against",
    metavar="FILE|TOPIC",
    help="Also judge these records by both versions. A topic needs --brokers, and is only read.",
)
@click.option(
    "-m", "--model", metavar="NAME", help="The model of those records; needed if there are several."
)
@click.option(
    "--sample",
    type=click.IntRange(0),
    default=100_000,
    show_default=True,
    metavar="N",
    help="How many of a topic's latest records to judge; 0 is all.",
)
@data_flags
@cluster_flags
@decoding_flags
def command(
    old: str, new: str, consumers: tuple[str, ...], fail_on: str, output_format: str, **records: Any
) -> int:
    """Classify what changed in a contract, and name the consumers that it breaks.

    OLD and NEW are two files or two folders. Either may be a git revision, written REVISION:PATH.
    Without --consumers, the manifests in a NEW folder are used.
    """
    trees = read_tree(old), read_tree(new)
    folders = any(tree.is_folder for tree in trees)
    pairs, skipped = pair_trees(*trees)
    note_skipped(skipped)
    _note_encodings(pairs)
    beside = manifests_in(trees[1], mixed=True) if trees[1].is_folder else []
    manifests = load_manifests(consumers) if consumers else beside or None
    contracts = [side for pair in pairs for side in pair if side]
    reviews = [review(before, after, manifests, contracts) for before, after in pairs]
    # A change must be able to mend a manifest that was not valid.
    with suppress(ContractError):
        beside = [*(manifests_in(trees[0], mixed=True) if trees[0].is_folder else []), *beside]
    _note_left_out(beside, manifests or [])
    if consumers and not manifests:
        note(f"warning: there is no manifest in {', '.join(consumers)}")
    if folders:
        note_strangers(manifests or (), contracts)
    if fail_on == "breaking-with-consumers" and not any(each.knows_consumers for each in reviews):
        raise click.UsageError("--fail-on breaking-with-consumers needs --consumers, or inline consumers")
    trial = None
    if records["against"] is not None:
        before, after = pairs[0]
        if folders or before is None or after is None:
            raise click.UsageError("--against needs two versions of one contract file")
        from covenant_stream.cli.diff_against import run_trial

        trial = run_trial(before, after, records)
    else:
        note_idle_flags(records, "without --against")
    click.echo(_render(output_format, reviews, trial, fail_on, folders))
    if (output_format == "human" or fail_on == "unapproved") and any(
        each.fails("risky") and not each.knows_consumers for each in reviews
    ):
        note("no consumers are known; --consumers PATH shows whom this affects")
    return int(any(each.fails(fail_on) for each in reviews))


def _note_encodings(pairs: list[Pair]) -> None:
    for old, new in pairs:
        is_binary = new and (new.source.lower().endswith(SCHEMA_SUFFIXES) or is_descriptor_set(new.source))
        if is_binary and old and new and (old.text, old.files) != (new.text, new.files):
            note(
                f"warning: {new.source} was compared by its decoded records. Its field numbers and "
                "encodings were not compared: leave those to your registry's compatibility check"
            )


def _note_left_out(found: list[Manifest], used: list[Manifest]) -> None:
    """A manifest that the change deletes, or that --consumers passes over, protects nobody."""
    counted = {(manifest.id, use.contract) for manifest in used for use in manifest.consumes}
    sources = {
        (manifest.id, use.contract): manifest.source for manifest in found for use in manifest.consumes
    }
    for consumer, contract in sorted(sources.keys() - counted):
        note(
            f"warning: consumer {quoted(consumer)} of {quoted(contract)} was not considered: "
            f"{sources[consumer, contract]} declares it, but no manifest in use does"
        )


def _render(
    output_format: str, reviews: list[Review], trial: "Trial | None", fail_on: str, folders: bool
) -> str:
    if output_format == "json":
        reports = [each.as_json() | ({"against": trial.as_json()} if trial else {}) for each in reviews]
        return as_json(reports if folders else reports[0])
    if output_format == "markdown":
        return render_markdown(reviews, trial, fail_on)
    if output_format == "github":
        return render_github(reviews, trial, fail_on)
    return render_text(reviews, trial, titled=folders)
