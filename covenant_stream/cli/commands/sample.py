import sys
from itertools import islice, takewhile
from typing import Any

import click
import orjson

from covenant_stream.cli.demo.traffic import OrderSender, orders, paced
from covenant_stream.cli.flags import Sectioned
from covenant_stream.cli.flags.gate import cluster_flags
from covenant_stream.contract.wording import counted
from covenant_stream.gate.signals import Signals


@click.command(
    cls=Sectioned,
    epilog="""\b
Examples:
  covenant sample --count 1000 | covenant gate -c contracts/orders.yaml --dlq dead.ndjson > clean.ndjson
  covenant sample --rate 50 --brokers localhost:9092 --to orders.raw
""",
)
@click.option(
    "--count", type=click.IntRange(0, sys.maxsize), metavar="N", help="Stop after N.  [default: never]"
)
@click.option(
    "--rate",
    type=click.IntRange(1),
    metavar="N",
    help="Records a second.  [default: 50, or no limit with --count]",
)
@click.option("--seed", type=int, help="Give the same records on every run.")
@click.option("--to", metavar="TOPIC", help="Write to this topic instead of stdout.")
@click.option("--create-topics", is_flag=True, help="Create that topic, with 4 partitions, if need be.")
@cluster_flags
def command(count: int | None, rate: int | None, seed: int | None, to: str | None, **settings: Any) -> None:
    """Write example orders to try a gate with.

    They follow contracts/orders.yaml, except that 4% are spoiled and 1% are repeats.
    """
    signals = Signals().install()
    batches = takewhile(
        lambda _: not signals.stopping,
        paced(islice(orders(0.04, 0.01, seed), count), rate or (50 if count is None else None)),
    )
    if to is None:
        for batch in batches:
            sys.stdout.buffer.write(b"".join(orjson.dumps(order) + b"\n" for order in batch))
            sys.stdout.buffer.flush()
        return

    from covenant_stream.config.connection import connection_of
    from covenant_stream.kafka.client.cluster import Cluster

    connection = connection_of(settings)
    with Cluster(connection) as cluster:
        if settings["create_topics"]:
            cluster.ensure_topic(to, 4)
        cluster.topic(to, "Check the name, or add --create-topics")
    sender = OrderSender(connection, to)
    sent = 0
    for batch in batches:
        sender.send(batch)
        sent += len(batch)
    sender.finish()
    click.echo(f"Wrote {counted(sent, 'order')} to {to}.", err=True)
