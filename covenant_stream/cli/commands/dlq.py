"""`covenant dlq`: explain, show and replay dead letters."""

import heapq
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import orjson

from covenant_stream.cli.flags import FILE, Sectioned, format_flag, given, option, together
from covenant_stream.cli.flags.gate import cluster_flags, route_flags, verdict_flags
from covenant_stream.cli.flags.letters import INCLUDABLE, selection_flags, selection_of
from covenant_stream.cli.render.layout import indented_json
from covenant_stream.config.gate import GateOptions
from covenant_stream.config.settings import fill
from covenant_stream.errors import CovenantError

if TYPE_CHECKING:
    from covenant_stream.dead_letters.file_reader import Letters
    from covenant_stream.dead_letters.masking import Shown

_file_argument = click.argument("file", required=False, type=click.Path(readable=False, path_type=Path))
_reading_flags = together(
    _file_argument,
    option(
        "-c", "--contract", type=FILE, help="Needed to show the records of a contract with sensitive fields."
    ),
    cluster_flags,
    option("--dlq-topic", metavar="TOPIC", help="The dead-letter topic, in place of FILE."),
    selection_flags,
    format_flag("human", "json"),
)


@click.group(
    epilog="""\b
Examples:
  covenant dlq summary dead.ndjson
  covenant dlq show dead.ndjson --rule allowed
  covenant dlq replay dead.ndjson -c orders.yaml --execute > recovered.ndjson
"""
)
def command() -> None:
    """Explain, show and replay dead letters, from a file or a topic."""


@command.command(
    cls=Sectioned,
    epilog="""\b
Examples:
  covenant dlq summary dead.ndjson
  covenant dlq summary --brokers localhost:9092 --dlq-topic orders.dlq --since 1h
""",
)
@_reading_flags
def summary(**settings: Any) -> None:
    """Group dead letters by contract version, field and rule.

    FILE may be - for standard input.
    """
    from covenant_stream.cli.render.letter_text import summary_text
    from covenant_stream.dead_letters.summary import Summary

    reading, groups = _Reading(settings), Summary()
    for shown in reading:
        groups.add(shown, reading.selection.violations(shown))
    report = groups.as_json() | {"repeats": reading.repeats, "skipped": reading.skipped.as_json()}
    _report(settings, report, summary_text(report))


@command.command(
    cls=Sectioned,
    epilog="""\b
Examples:
  covenant dlq show dead.ndjson --field currency --limit 3
  covenant dlq show -c orders.yaml --brokers localhost:9092 --dlq-topic orders.dlq --at 0:17
""",
)
@_reading_flags
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="How many of the newest; 0 is all.",
)
def show(**settings: Any) -> None:
    """Print dead letters with the offending fields marked.

    Sensitive values are hidden. FILE may be - for standard input. JSON output is one object a line.
    """
    from covenant_stream.cli.render.letter_text import letter_text, skipped_text

    reading, limit = _Reading(settings), settings["limit"]
    letters: Iterable[Shown] = reading
    if limit:
        letters = reversed(heapq.nlargest(limit, reading, key=lambda shown: (shown.time_ms, shown.position)))
    for shown in letters:
        as_json = settings["output_format"] == "json"
        click.echo(orjson.dumps(shown.as_json()) if as_json else "\n".join(letter_text(shown)))
    if not reading.taken:
        click.echo("No dead letter matches.", err=True)
    elif 0 < limit < reading.taken:
        click.echo(f"The newest {limit} of {reading.taken}; --limit 0 shows all.", err=True)
    for line in skipped_text(reading.skipped.as_json()):
        click.echo(line, err=True)


@command.command(
    cls=Sectioned,
    epilog="""\b
Examples:
  covenant dlq replay -c orders.yaml --brokers localhost:9092 \\
      --from orders.raw --to orders --dlq-topic orders.dlq
  covenant dlq replay --config worker.yaml --from orders.raw --rule allowed --execute
  covenant dlq replay dead.ndjson -c orders.yaml --execute > recovered.ndjson
""",
)
@_file_argument
@click.option("--execute", is_flag=True, help="Send the records. Without it, this is a dry run.")
@click.option(
    "--include",
    type=click.Choice(INCLUDABLE),
    multiple=True,
    help="Also send what is held back for this reason. Repeatable.",
)
@selection_flags
@verdict_flags
@route_flags
@option("--ledger-topic", metavar="TOPIC", help="Remembers what was sent.  [default: <from>.replayed]")
@format_flag("human", "json")
def replay(**settings: Any) -> None:
    """Judge dead letters again, and re-send those that now pass.

    From a topic they go back to the raw topic, each once however often this runs. From FILE they go to
    standard output, and the report to standard error.
    """
    from covenant_stream.cli.render.letter_text import replay_text
    from covenant_stream.dead_letters.file_reader import file_letters, require_letters
    from covenant_stream.dead_letters.replay_filter import ReplayFilter, replay_lines

    execute, selection = settings["execute"], selection_of(settings)
    if settings["file"]:
        replay_filter, destination = (
            ReplayFilter(fill(GateOptions, settings), selection, settings["include"]),
            "standard output",
        )
        for batch in require_letters(file_letters(settings["file"]), str(settings["file"])):
            lines = replay_lines(replay_filter, batch)
            if execute:
                sys.stdout.buffer.write(lines)
        sys.stdout.flush()
    else:
        from covenant_stream.config.worker import chosen_routes
        from covenant_stream.kafka.replay.run import replay_route

        if not settings["config"]:
            _require_topic(settings)
        route, *others = chosen_routes(given(settings))
        if others:
            raise CovenantError(f"{settings['config']} has several routes: choose one with --from TOPIC")
        replay_filter, destination = ReplayFilter(route.gate, selection, settings["include"]), route.raw
        replay_route(route, replay_filter, settings["ledger_topic"], execute)
    report = replay_filter.as_json(execute)
    _report(settings, report, replay_text(report, destination), err=bool(settings["file"]))


class _Reading:
    """The selected letters, each source offset once."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        from covenant_stream.dead_letters.skipped import Skipped

        self._settings = settings
        self.selection = selection_of(settings)
        self.skipped = Skipped()
        self.taken = self.repeats = 0

    def __iter__(self) -> Iterator["Shown"]:
        from covenant_stream.contract.loading import load_contract
        from covenant_stream.dead_letters.file_reader import require_letters
        from covenant_stream.dead_letters.letter import Repeats, Stray
        from covenant_stream.dead_letters.masking import Masker
        from covenant_stream.dead_letters.skipped import UNREADABLE

        path, repeats = self._settings["contract"], Repeats()
        masker = Masker([load_contract(path, allow_unenforced=True)] if path else [])
        source = self._settings["file"] or _require_topic(self._settings)
        for batch in require_letters(self._batches(), str(source)):
            for letter in batch:
                if isinstance(letter, Stray):
                    self.skipped.add(letter.position, UNREADABLE, letter.reason)
                elif self.selection.takes(shown := masker.show(letter)):
                    if repeats.is_repeat(letter):
                        self.repeats += 1
                    else:
                        self.taken += 1
                        yield shown

    def _batches(self) -> Iterator["Letters"]:
        if self._settings["file"]:
            from covenant_stream.dead_letters.file_reader import file_letters

            yield from file_letters(self._settings["file"])
            return

        from covenant_stream.config.connection import connection_of
        from covenant_stream.kafka.client.cluster import Cluster
        from covenant_stream.kafka.dead_letter_topic import topic_letters

        with Cluster(connection_of(self._settings)) as cluster:
            yield from topic_letters(cluster, self._settings["dlq_topic"])


def _require_topic(settings: Mapping[str, Any]) -> str:
    if not settings["dlq_topic"]:
        raise click.UsageError("no dead letters: give a FILE, or --dlq-topic", click.get_current_context())
    return str(settings["dlq_topic"])


def _report(settings: Mapping[str, Any], report: Any, text: Iterable[str], err: bool = False) -> None:
    as_json = settings["output_format"] == "json"
    click.echo(indented_json(report) if as_json else "\n".join(text), err=err)
