import signal
from contextlib import ExitStack, suppress

import click

from covenant_stream.cli.flags import Parsed
from covenant_stream.config.settings import ADDRESS


@click.command(
    epilog="""\b
Examples:
  covenant demo
  covenant demo --console
"""
)
@click.option("--console", is_flag=True, help="Serve the console too, and stay up until interrupted.")
@click.option(
    "--http",
    type=Parsed(ADDRESS),
    default="127.0.0.1:0",
    help="The console's address.  [default: a free port]",
)
def command(console: bool, http: tuple[str, int] | None) -> None:
    """Watch the real worker guard a topic, with nothing to set up.

    It runs on a broker embedded in the Kafka client, on loopback, and ends by itself.
    """
    from covenant_stream.cli.demo.stage import Stage
    from covenant_stream.cli.demo.story import Story

    # Either signal must unwind, so that the worker is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup:
        stage = Stage(cleanup)
        url = cleanup.enter_context(stage.console(http)).url if console and http else None
        if url:
            click.echo(f"Console: {url}")
        story = Story(stage)
        story.tell()
        if url:
            with suppress(KeyboardInterrupt):
                click.echo(f"\nThe console stays up at {url}. Try editing {stage.contract}. Ctrl-C ends it.")
                story.trickle()
    click.echo("\nNext: `covenant infer YOUR_DATA` drafts a contract, and `covenant --help` lists the rest.")
