import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from covenant_stream.cli.catalog import consumers_flag, load_catalog, note_idle_flags
from covenant_stream.cli.flags import Sectioned, format_flag
from covenant_stream.cli.flags.gate import cluster_flags
from covenant_stream.cli.render.layout import table
from covenant_stream.config.connection import connection_of
from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import as_json, counted, printable, quoted
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.consumers import Consumer, consumers_of
from covenant_stream.kafka.client.cluster import Cluster

Listing = Sequence[tuple[Contract, list[Consumer]]]

_ROLE = re.compile(r"[._-](?:raw|valid|validated|dlq|dead)$")
# Kafka's own topics, a schema registry's, a worker's changelog and a replay's ledger.
_INTERNAL = re.compile(r"__.*|_schemas|covenant-gate\..*\.claims|.+\.replayed")


@click.command(
    cls=Sectioned,
    epilog="""\b
Examples:
  covenant contracts contracts
  covenant contracts contracts --topics '.*\\.raw' --brokers localhost:9092
""",
)
@click.argument("folder", metavar="DIR")
@consumers_flag
@click.option(
    "--topics",
    metavar="REGEX",
    help="Exit 1 if a topic whose whole name matches has no contract. Needs --brokers.",
)
@cluster_flags
@format_flag("human", "json")
def command(
    folder: str, consumers: tuple[str, ...], topics: str | None, output_format: str, **cluster: Any
) -> int:
    """List a folder's contracts with their versions, owners and consumers.

    A topic has a contract if it is named after its id or one of its models, with or without a last part
    raw, valid, validated, dlq or dead. For other names, mark the part to use: 'prod\\.(?P<contract>.+)\\.v1'.
    """
    contracts, manifests = load_catalog(folder, consumers)
    listing = [(contract, consumers_of([contract], manifests)) for contract in contracts]
    if topics is None:
        note_idle_flags(cluster, "without --topics")
    governed = {} if topics is None else _governed(topics, contracts, cluster)
    if output_format == "json":
        report: dict[str, Any] = {"contracts": [_as_entry(*row) for row in listing]}
        if governed:
            report["topics"] = [{"topic": topic, "contract": found} for topic, found in governed.items()]
        click.echo(as_json(report))
    else:
        click.echo("\n\n".join(_describe(listing, governed)))
    return int(None in governed.values())


def _governed(
    pattern: str, contracts: Sequence[Contract], cluster: Mapping[str, Any]
) -> dict[str, str | None]:
    """Each topic that matches, with its contract's id: `orders.raw` and `orders.dlq` give `orders`."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise CovenantError(f"{quoted(pattern)} is not a regular expression such as '.*': {error}") from error
    with Cluster(connection_of(cluster)) as opened:
        topics = [name for name in opened.topic_names() if not _INTERNAL.fullmatch(name)]
    ids = {model: contract.id for contract in contracts for model in contract.models}
    ids |= {contract.id: contract.id for contract in contracts}
    governed = {}
    for topic in sorted(topics):
        if match := expression.fullmatch(topic):
            name = match.groupdict().get("contract") or topic
            governed[topic] = ids.get(name) or ids.get(_ROLE.sub("", name))
    if not governed:
        raise CovenantError(f"no topic that this client may describe matches {quoted(pattern)} as a whole")
    return governed


def _as_entry(contract: Contract, consumers: list[Consumer]) -> dict[str, Any]:
    entry = {
        "id": contract.id,
        "version": contract.version,
        "owner": contract.owner,
        "escalation": contract.escalation,
        "source": printable(contract.source),
        "hash": contract.hash,
        "models": list(contract.models),
        "consumers": [consumer.as_json() for consumer in consumers],
    }
    return {key: value for key, value in entry.items() if value is not None}


def _describe(listing: Listing, governed: Mapping[str, str | None]) -> Iterator[str]:
    rows = [("contract", "version", "owner", "source", "consumers")]
    for contract, consumers in listing:
        names = ", ".join(each.id + (f" (tier {each.tier})" if each.tier else "") for each in consumers)
        rows.append((contract.id, contract.version, contract.owner or "-", contract.source, names or "-"))
    yield table(rows)
    if governed:
        yield table(
            [("topic", "contract"), *((topic, found or "NO CONTRACT") for topic, found in governed.items())]
        )
        missing = sum(found is None for found in governed.values())
        yield f"{'FAIL' if missing else 'OK'} {counted(len(governed), 'topic')}, {missing} with no contract"
