"""`covenant sample`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice, repeat, takewhile
from pathlib import Path
from typing import Any, TextIO

import click

from covenant_stream.cli.demo.traffic import Message, Sender, as_message, orders, paced
from covenant_stream.cli.flags import FILE, Sectioned
from covenant_stream.cli.flags.gate import cluster_flags
from covenant_stream.clock import now_ms
from covenant_stream.contract.types import FIELD_TYPES
from covenant_stream.contract.values import epoch_ms
from covenant_stream.contract.wording import as_json, counted, printable
from covenant_stream.gate.signals import Signals

_SPOILED_SHARE, _REPEATED_SHARE = 0.04, 0.01
_SEEDED_NOW = "2026-01-01T00:00:00Z"
_NEED_A_CONTRACT = ("model", "allow_unenforced", "breaks", "now")


@click.command(
    cls=Sectioned,
    epilog="""\b
Examples:
  covenant sample --count 1000 | covenant gate -c contracts/orders.yaml --dlq dead.ndjson > clean.ndjson
  covenant sample -c contracts/payments.yaml --count 1000 --seed 1 --breaks breaks.ndjson > raw.ndjson
  covenant sample --rate 50 --brokers localhost:9092 --to orders.raw
""",
)
@click.option("-c", "--contract", type=FILE, help="Make records for this contract.")
@click.option(
    "-m", "--model", metavar="NAME", help="Only this model; needed if there are several and no select."
)
@click.option("--allow-unenforced", is_flag=True, help="Go on without the terms that cannot be enforced.")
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
@click.option("--now", metavar="TIMESTAMP", help="Make the records as if it were this time.")
@click.option("--clean", is_flag=True, help="Spoil and repeat none.")
@click.option("--breaks", type=FILE, help="Write to this file which rule each bad record breaks.")
@click.option("--to", metavar="TOPIC", help="Write to this topic instead of stdout.")
@click.option("--create-topics", is_flag=True, help="Create that topic, with 4 partitions, if need be.")
@cluster_flags
def command(count: int | None, rate: int | None, **settings: Any) -> None:
    """Write example records to try a gate with.

    4% are spoiled and 1% are repeats. Without -c, they are orders for contracts/orders.yaml.
    """
    shares = (0.0, 0.0) if settings["clean"] else (_SPOILED_SHARE, _REPEATED_SHARE)
    with ExitStack() as cleanup:
        if settings["contract"]:
            messages = _for_contract(settings["contract"], shares, settings, cleanup)
        elif needless := [name for name in _NEED_A_CONTRACT if settings[name]]:
            raise click.UsageError(f"--{needless[0].replace('_', '-')} needs -c")
        else:
            messages = map(as_message, orders(*shares, settings["seed"]))
        signals = Signals().install()
        # The signal is looked at first, so that no record is listed in --breaks and then dropped.
        running = takewhile(lambda _: not signals.stopping, repeat(None))
        wanted = (message for _, message in zip(running, islice(messages, count), strict=False))
        batches = paced(wanted, rate or (50 if count is None else None))
        if settings["to"] is not None:
            _send(batches, settings["to"], settings)
            return
        for batch in batches:
            sys.stdout.buffer.write(b"".join(b"%b\n" % value for value, _, _ in batch if value))
            sys.stdout.buffer.flush()


def _for_contract(
    path: Path, shares: tuple[float, float], settings: dict[str, Any], cleanup: ExitStack
) -> Iterator[Message]:
    from covenant_stream.contract.loading import load_contract
    from covenant_stream.sampling.records import Sampler, reads_the_clock

    contract = load_contract(path, allow_unenforced=settings["allow_unenforced"])
    now = settings["now"]
    if now is not None and not FIELD_TYPES["timestamp"].takes(now):
        raise click.UsageError("--now needs a timestamp with its zone, such as 2026-03-01T12:00:00Z")
    if now is None and settings["seed"] is not None:
        if reads_the_clock(contract, settings["model"]):
            _warn("this contract judges by the clock, so times differ from run to run; --now fixes them")
        else:
            now = _SEEDED_NOW
    sampler = Sampler(
        contract,
        settings["model"],
        *shares,
        seed=settings["seed"],
        clock=lambda: now_ms() if now is None else epoch_ms(now),
        warn=_warn,
        for_topic=settings["to"] is not None,
    )
    breaks: TextIO | None = None
    if settings["breaks"]:
        if settings["breaks"].exists() and settings["breaks"].samefile(path):
            raise click.UsageError("--breaks names the contract; give it a file of its own")
        breaks = cleanup.enter_context(settings["breaks"].open("w", encoding="utf-8", buffering=1))

    def messages() -> Iterator[Message]:
        for row, sample in enumerate(sampler):
            if breaks and sample.breaks:
                broken = [each._asdict() for each in sample.breaks]
                print(as_json({"row": row, "model": sample.model, "breaks": broken}), file=breaks)
            yield sample.value, sample.key, sample.headers

    return messages()


def _warn(note: str) -> None:
    click.echo(f"covenant: warning: {printable(note)}", err=True)


def _send(batches: Iterator[list[Message]], topic: str, settings: dict[str, Any]) -> None:
    from covenant_stream.config.connection import connection_of
    from covenant_stream.kafka.client.cluster import Cluster

    connection = connection_of(settings)
    with Cluster(connection) as cluster:
        if settings["create_topics"]:
            cluster.ensure_topic(topic, 4)
        cluster.topic(topic, "Check the name, or add --create-topics")
    sender, sent = Sender(connection, topic), 0
    for batch in batches:
        sender.produce(batch)
        sent += len(batch)
    sender.finish()
    click.echo(f"Wrote {counted(sent, 'record' if settings['contract'] else 'order')} to {topic}.", err=True)
