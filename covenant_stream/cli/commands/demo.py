import signal
from contextlib import ExitStack

import click


@click.command(
    epilog="""\b
Examples:
  covenant demo
"""
)
def command() -> None:
    """Watch the real worker guard a topic, with nothing to set up.

    It runs on a broker embedded in the Kafka client, on loopback, and ends by itself.
    """
    from covenant_stream.cli.demo.stage import Stage
    from covenant_stream.cli.demo.story import Story

    # Either signal must unwind, so that the worker is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup:
        Story(Stage(cleanup)).tell()
    click.echo(
        "\nNext: `covenant infer your-data.ndjson` drafts a contract, and `covenant --help` lists the rest."
    )
