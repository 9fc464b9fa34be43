"""From what a user names to an open `DataSource`."""

import glob
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from covenant_stream.contract.wording import printable
from covenant_stream.errors import CovenantError, InputError
from covenant_stream.files.readers.json_text import has_json_lines, read_json, read_ndjson
from covenant_stream.files.readers.objects import is_frame, read_objects
from covenant_stream.files.readers.streams import Blocks, as_utf8, blocks_of, decompressed
from covenant_stream.files.source import FORMATS, Chunk, DataSource, ReadOptions

STDIN = "-"
_SUFFIXES = {
    ".ndjson": "ndjson",
    ".jsonl": "ndjson",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
}
_MAGIC = re.compile(rb"(?P<parquet>PAR1\x15)|(?P<arrow>ARROW1\0\0|\xff\xff\xff\xff)")
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"BZh91AY": "bzip2-compressed; pass it through `bzip2 -dc`",
    b"\xfd7zXZ\0": "xz-compressed; pass it through `xz -dc`",
    b"Obj\x01": "an Avro file; convert it to Parquet or NDJSON",
}
_SHORTEST_HEADER = 4
_CSV_OPTIONS = ("data_format", "encoding", "delimiter", "skip_rows", "decimal_comma")
_OPTIONS_USED = {
    "CSV": _CSV_OPTIONS,
    "JSON": ("data_format", "encoding"),
    "Parquet or Arrow": ("data_format",),
    "an Iceberg table": ("data_format", "catalog", "snapshot"),
    "data in memory": (),
}
_COMPRESSED = re.compile(r"\.(?:gz|gzip|zst|zstd)$")


def expand(names: Iterable[str], options: ReadOptions, passed_over: list[str] | None = None) -> list[str]:
    """The inputs that paths, folders and globs stand for, each once.

    `passed_over` gains the files in those folders whose names are not those of data files.
    """
    others = [] if passed_over is None else passed_over
    found: list[str] = []
    for name in names:
        if name == STDIN or is_iceberg(name, options):
            found.append(name)
            continue
        paths = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not paths:
            problem = "nothing matches" if re.search(r"[*?\[]", name) else "no such file or folder"
            raise CovenantError(f"{shown_name(name)}: {problem}")
        files = [
            file for path in paths for file in (_files_in(path, others) if os.path.isdir(path) else [path])
        ]
        if not files:
            raise CovenantError(f"{shown_name(name)}: it holds no files ending in {', '.join(_SUFFIXES)}")
        found += files
    return list({os.path.realpath(name): name for name in found}.values())


def _files_in(folder: str, others: list[str]) -> Iterator[str]:
    # A table's folder also holds the files of rows that were deleted.
    if glob.glob(os.path.join(glob.escape(folder), "metadata", "*.metadata.json")):
        raise CovenantError(
            f"{shown_name(folder)} is an Iceberg table: name it with --catalog, or give its current "
            "metadata/*.metadata.json file"
        )
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        raise CovenantError(f"{shown_name(folder)} is a Delta table: export it, or check it as a data frame")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "_")):
            continue
        if entry.is_dir():
            yield from _files_in(entry.path, others)
        elif _format_by_name(entry.name):
            yield entry.path
        else:
            others.append(entry.path)


def _format_by_name(name: str) -> str | None:
    return _SUFFIXES.get(os.path.splitext(_COMPRESSED.sub("", name.lower()))[1])


def is_iceberg(name: str, options: ReadOptions) -> bool:
    if options.data_format:
        return options.data_format == "iceberg"
    return options.catalog is not None or name.endswith(".metadata.json")


def shown_name(data: Any) -> str:
    if not isinstance(data, str | os.PathLike):
        return f"<{type(data).__name__}>"
    return "<stdin>" if data == STDIN else printable(os.fsdecode(data))


@contextmanager
def open_source(data: Any, options: ReadOptions, expected: Collection[str] = ()) -> Iterator[DataSource]:
    """Open a path, `-`, an Iceberg table, a data frame or an iterable of records."""
    source = DataSource(shown_name(data), options, expected)
    try:
        with ExitStack() as stack:
            source.chunks = _chunks(data, source, stack)
            yield source
    except InputError as error:
        raise CovenantError(printable(f"{source.name}: {error}")) from error


def _chunks(data: Any, source: DataSource, stack: ExitStack) -> Iterator[Chunk]:
    options = source.options
    if options.data_format not in (None, *FORMATS):
        raise InputError(f"the data format must be one of: {', '.join(FORMATS)}")
    is_named = isinstance(data, str | os.PathLike)
    if is_named and is_iceberg(os.fsdecode(data), options):
        from covenant_stream.files.readers.iceberg import read_iceberg

        _note_unused_options(source, "an Iceberg table")
        yield from read_iceberg(source)
    elif options.snapshot is not None:
        raise InputError("--snapshot is for Iceberg tables, and this is not one")
    elif is_named:
        try:
            file = sys.stdin.buffer if data == STDIN else stack.enter_context(open(data, "rb"))  # noqa: SIM115
            yield from _file_chunks(source, file, stack)
        except OSError as error:
            raise InputError(error.strerror or str(error)) from error
    elif is_frame(data):
        from covenant_stream.files.readers.arrow_files import read_frame

        _note_unused_options(source, "data in memory")
        yield from read_frame(data)
    else:
        _note_unused_options(source, "data in memory")
        yield from read_objects(data)


def _note_unused_options(source: DataSource, kind: str) -> None:
    """Not an error, as one run may read files of several formats."""
    for name, value in source.options._asdict().items():
        if value is not None and name not in _OPTIONS_USED[kind]:
            flag = "decimal-point" if name == "decimal_comma" and not value else name.replace("_", "-")
            source.notes.append(f"--{flag} has no effect on {kind}")


def _file_chunks(source: DataSource, file: IO[bytes], stack: ExitStack) -> Iterator[Chunk]:
    if file.seekable() and (size := os.fstat(file.fileno()).st_size):
        source.share_read = lambda: file.tell() / size
    stored = Blocks(blocks_of(file))
    blocks = decompressed(stored)
    for start, what in _UNSUPPORTED.items():
        if blocks.head.startswith(start):
            raise InputError(f"it is {what}")
    if len(stored.head) < _SHORTEST_HEADER and _COMPRESSED.search(source.name.lower()):
        raise InputError("it is truncated: even an empty compressed file has a header")
    magic = _MAGIC.match(blocks.head)
    data_format = source.options.data_format or (magic and magic.lastgroup) or _format_by_name(source.name)
    if data_format not in ("parquet", "arrow"):
        return _text_chunks(source, blocks, data_format)
    _note_unused_options(source, "Parquet or Arrow")
    from covenant_stream.files.readers import arrow_files

    if data_format == "arrow" and not blocks.head.startswith(b"ARROW1"):
        return arrow_files.read_arrow_stream(blocks)
    if blocks is not stored or not file.seekable():
        import tempfile

        # These formats are read from their end.
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.writelines(blocks)
        source.share_read = lambda: None
    return (
        arrow_files.read_parquet(source, file)
        if data_format == "parquet"
        else arrow_files.read_arrow_file(file)
    )


def _text_chunks(source: DataSource, blocks: Blocks, data_format: str | None) -> Iterator[Chunk]:
    # JSON is Unicode by its standard, and a line that is not must break the same rule as in a gate.
    is_json = (data_format or _format_by_content(blocks.head)) in ("ndjson", "json")
    text = as_utf8(blocks, source.options.encoding, "utf-8" if is_json else "cp1252", source.notes)
    data_format = data_format or _format_by_content(text.head)
    _note_unused_options(source, "JSON" if data_format in ("ndjson", "json") else "CSV")
    if data_format == "ndjson":
        return read_ndjson(source, text)
    if data_format == "json":
        return read_json(source, text)
    from covenant_stream.files.readers.csv_text import read_csv

    return read_csv(source, text, "\t" if data_format == "tsv" else None)


def _format_by_content(head: bytes) -> str:
    if re.match(rb"\s*(?:\{|\[\s*[{\]])", head):
        return "json"
    return "ndjson" if not head.strip() or has_json_lines(head) else "csv"
