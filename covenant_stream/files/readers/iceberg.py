"""One snapshot of an Iceberg table."""

from collections.abc import Iterator
from typing import Any

from covenant_stream.errors import InputError, import_extra
from covenant_stream.files.readers.arrow_files import tables
from covenant_stream.files.source import DataSource, Table


def read_iceberg(source: DataSource) -> Iterator[Table]:
    """The source names a table in a catalog, or else a metadata file."""
    import_extra("pyiceberg", "iceberg", "Reading an Iceberg table")
    try:
        table = _load(source.name, source.options.catalog)
        wanted = source.options.snapshot
        snapshot = table.current_snapshot() if wanted is None else table.snapshot_by_id(wanted)
        if snapshot is None and wanted is not None:
            newest = ", ".join(str(known.snapshot_id) for known in table.snapshots()[-5:])
            raise InputError(f"it has no snapshot {wanted}; its newest are: {newest or 'none'}")
        source.snapshot_id = snapshot.snapshot_id if snapshot else None
        # The loaded metadata never changes. With no id, the scan has today's schema and not the snapshot's.
        scan = table.scan(snapshot_id=wanted)
        yield from tables(scan.projection().as_arrow(), _batches(scan))
    except InputError:
        raise
    # pyiceberg's errors, and those of its catalogs and file systems, have no common base.
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise InputError(f"cannot read it as an Iceberg table: {reason}") from error


def _batches(scan: Any) -> Iterator[Any]:
    """File by file: given them all, pyiceberg reads ahead without limit."""
    from pyiceberg.io.pyarrow import ArrowScan

    reader = ArrowScan(scan.table_metadata, scan.io, scan.projection(), scan.row_filter)
    for task in scan.plan_files():
        yield from reader.to_record_batches([task])


def _load(name: str, catalog: str | None) -> Any:
    from pyiceberg.catalog import load_catalog
    from pyiceberg.table import StaticTable

    if catalog is None and name.endswith(".metadata.json"):
        return StaticTable.from_metadata(name)
    return load_catalog(catalog).load_table(name)
