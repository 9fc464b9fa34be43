"""`covenant history`: a contract's versions in git, and what the trail holds."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click

from covenant_stream.cli.flags import FILE, Sectioned, format_flag
from covenant_stream.cli.flags.gate import cluster_flags
from covenant_stream.cli.render.layout import indented_json
from covenant_stream.contract.wording import counted, printable
from covenant_stream.errors import CovenantError

if TYPE_CHECKING:
    from covenant_stream.observe.trail_reading import Entry

_EPILOG = """\b
Examples:
  covenant history contracts/orders.yaml
  covenant history --trail trail.ndjson --day 2026-03-01
  covenant history --trail-topic covenant.trail --brokers localhost:9092 \\
      --topic orders.raw --partition 3 --offset 81250
"""
_QUESTIONS = ("topic", "partition", "offset", "day", "text")


@click.command(cls=Sectioned, epilog=_EPILOG)
@click.argument("contract", type=FILE, required=False)
@click.option("--trail", type=FILE, multiple=True, help="A trail. Repeat it for each worker's file.")
@click.option("--trail-topic", metavar="TOPIC", help="The topic that holds the trail.")
@click.option("--topic", metavar="TOPIC", help="Only this raw topic.")
@click.option("--partition", type=click.IntRange(0), metavar="N", help="The offset's partition.")
@click.option(
    "--offset", type=click.IntRange(0), metavar="N", help="Say who judged this offset, or a pipe's row."
)
@click.option("--day", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="Only this day, in UTC.")
@click.option("--text", metavar="HASH", help="Print the contract whose hash starts like this.")
@format_flag("human", "json")
@cluster_flags
def command(**settings: Any) -> int:
    """Show which contract judged an offset, what happened on a day, or a contract's versions.

    With CONTRACT it reads git; with --trail or --trail-topic, the log that gates write. Exits 1 if the log
    cannot tell for sure which contract judged --offset.
    """
    if bool(settings["contract"]) == bool(settings["trail"] or settings["trail_topic"]):
        raise click.UsageError("give either a contract file, or a log with --trail or --trail-topic")
    if settings["contract"]:
        if asked := [name for name in _QUESTIONS if settings[name] is not None]:
            raise click.UsageError(f"--{asked[0]} needs --trail or --trail-topic")
        return _show_versions(settings)
    if settings["partition"] is not None and settings["offset"] is None:
        raise click.UsageError("--partition needs --offset")
    entries = _read_trail(settings)
    if settings["text"] is not None:
        return _show_text(entries, settings["text"])
    return _show_trail(entries, settings)


def _show_versions(settings: dict[str, Any]) -> int:
    from covenant_stream.cli.render import history_text
    from covenant_stream.evolution.history import versions_in_git

    past = versions_in_git(settings["contract"])
    if settings["output_format"] == "human":
        click.echo(history_text.lines(history_text.versions(past)))
        return 0
    versions = [
        {"commit": commit.id, "date": commit.date, "author": printable(commit.author)}
        | {"subject": printable(commit.subject), "changes": [change.as_json() for change in changes]}
        | ({"contract": contract.id, "version": contract.version, "hash": contract.hash} if contract else {})
        | ({"problem": printable(problem)} if problem else {})
        for commit, contract, changes, problem in reversed(past)
    ]
    click.echo(indented_json({"versions": versions}))
    return 0


def _read_trail(settings: dict[str, Any]) -> "list[Entry]":
    from covenant_stream.observe.trail_reading import TrailReader, file_lines

    reader = TrailReader()
    sources = [(str(path), file_lines(path)) for path in settings["trail"]]
    with ExitStack() as cleanup:
        if name := settings["trail_topic"]:
            from covenant_stream.config.connection import connection_of
            from covenant_stream.kafka.client.cluster import Cluster
            from covenant_stream.kafka.trail import topic_lines

            sources.append((name, topic_lines(cleanup.enter_context(Cluster(connection_of(settings))), name)))
        entries = reader.read(sources)
    if damaged := reader.damaged:
        note = f"skipped {counted(len(damaged), 'damaged line')}, the first at {printable(damaged[0])}"
        click.echo(f"covenant: {note}", err=True)
    if (topic := settings["topic"]) is None:
        return entries
    if not (chosen := [entry for entry in entries if entry.get("topic") == topic]):
        raise CovenantError(printable(f"the trail has nothing on topic {topic}; it has: {_topics(entries)}"))
    return chosen


def _topics(entries: "list[Entry]") -> str:
    return ", ".join(sorted({entry.get("topic", "(a pipe)") for entry in entries})) or "no entries"


def _show_text(entries: "list[Entry]", start: str) -> int:
    from covenant_stream.observe.trail_reading import contracts_in

    held = (contract for entry in entries for contract in contracts_in(entry))
    texts = {_all_files(contract) for contract in held if contract["hash"].startswith(start.lower())}
    if len(texts) != 1:
        raise CovenantError(
            f'{counted(len(texts), "contract")} in the trail have a hash that starts "{printable(start)}"'
        )
    click.echo(texts.pop().encode(), nl=False)
    return 0


def _all_files(contract: dict[str, Any]) -> str:
    others = (f"\n--- # {printable(file['name'])}\n{file['text']}" for file in contract.get("files", ()))
    return "".join([contract["text"], *others])


def _partition(entries: "list[Entry]", given: int | None) -> int:
    if len({entry.get("topic") for entry in entries}) > 1:
        raise CovenantError(
            printable(f"the trail covers several topics ({_topics(entries)}): choose one with --topic")
        )
    if given is not None:
        return given
    spans = (
        span for entry in entries if entry["event"] in ("judging", "counts") for span in entry["offsets"]
    )
    partitions: set[int] = {span["partition"] for span in spans}
    if len(partitions) > 1:
        raise CovenantError("the topic has several partitions: choose one with --partition")
    return min(partitions, default=0)


def _show_trail(entries: "list[Entry]", settings: dict[str, Any]) -> int:
    from covenant_stream.cli.render import history_text
    from covenant_stream.observe.trail_reading import is_settled, judgements

    report: dict[str, Any] = {}
    parts: list[str] = []
    days = {settings["day"].date().isoformat()} if settings["day"] else None
    if (offset := settings["offset"]) is not None:
        partition = _partition(entries, settings["partition"])
        found = judgements(entries, partition, offset)
        report = {"partition": partition, "offset": offset, "settled": is_settled(found)}
        report["judged_by"] = [each.as_json() for each in found]
        topic = entries[0].get("topic") if entries else None
        place = f"{topic} partition {partition}, offset {offset}" if topic else f"row {offset}"
        parts.append(history_text.lines(history_text.verdict(place, found)))
        days = days or {each.entry[key][:10] for each in found for key in each.entry.keys() & {"since", "ts"}}
    shown = [entry for entry in entries if days is None or entry["ts"][:10] in days]
    if settings["output_format"] == "json":
        click.echo(indented_json(report | {"entries": shown}))
    else:
        parts.append(history_text.lines(history_text.days(shown)))
        click.echo(
            "\n\n".join(filter(None, parts)) or "the trail has no entries" + (" of that day" if days else "")
        )
    return int(not report.get("settled", True))
