"""What the commands that look at contracts and their consumers share."""

from collections.abc import Iterable

import click

from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import printable
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.manifests import Manifest
from covenant_stream.evolution.sources import contracts_in, distinct, load_manifests, manifests_in, read_tree

consumers_flag = click.option(
    "--consumers",
    metavar="PATH",
    multiple=True,
    help="A consumer manifest, or a folder of them; also REVISION:PATH. Repeatable.",
)


def note_skipped(sources: Iterable[str]) -> None:
    for source in sources:
        click.echo(f"covenant: skipped {printable(source)}: it is not a contract", err=True)


def load_catalog(spec: str, consumers: Iterable[str]) -> tuple[list[Contract], list[Manifest]]:
    """The contracts of a file or a folder, and the manifests that are among them or in `consumers`."""
    tree = read_tree(spec)
    catalog = contracts_in(tree)
    note_skipped(catalog.skipped)
    if not catalog.contracts:
        raise CovenantError(f"there is no contract in {printable(spec)}")
    manifests = distinct([*manifests_in(tree, mixed=True), *load_manifests(consumers)])
    return sorted(catalog.contracts.values(), key=lambda contract: contract.id), manifests
