"""The flags that say how to read data files: one for each field of `ReadOptions`."""

from collections.abc import Mapping
from typing import Any

import click

from covenant_stream.cli.flags import section
from covenant_stream.files.source import FORMATS, ReadOptions

data_flags = section(
    "Reading files",
    click.option(
        "--data-format",
        type=click.Choice(FORMATS),
        help="The data's format. By default it is told from the name and the content.",
    ),
    click.option("--encoding", metavar="NAME", help="The text encoding, such as cp1250 or shift_jis."),
    click.option("--delimiter", metavar="CHAR", help="CSV: what separates cells. Write a tab as \\t."),
    click.option("--skip-rows", type=click.IntRange(0), metavar="N", help="CSV: the rows above the header."),
    click.option(
        "--decimal-comma/--decimal-point", default=None, help="CSV: whether numbers are 1,5 or 1.5."
    ),
    click.option(
        "--catalog", metavar="NAME", help="Iceberg: the pyiceberg catalog in which DATA names tables."
    ),
    click.option(
        "--snapshot", type=int, metavar="ID", help="Iceberg: read this snapshot, not the current one."
    ),
)


def read_options(settings: Mapping[str, Any]) -> ReadOptions:
    """Pick the reading options out of a command's parameters."""
    options = ReadOptions(**{name: settings[name] for name in ReadOptions._fields})
    return options._replace(delimiter="\t") if options.delimiter in ("\\t", "tab") else options
