import json
import os

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from covenant_stream import CovenantError, check
from covenant_stream.files.inputs import expand
from covenant_stream.files.source import ReadOptions
from tests.support.cli import covenant
from tests.support.contracts import sampling_contract
from tests.support.tables import faults

CONTRACT = sampling_contract("n: {type: integer, required: true, min: 0}")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Its first snapshot has a bad row, which a later one deletes."""
    folder = tmp_path_factory.mktemp("warehouse")
    catalog = SqlCatalog("local", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace("sales")
    rows = pa.table({"n": [1, -1, 2]})
    made = catalog.create_table("sales.orders", rows.schema)
    made.append(rows)
    made.delete("n < 0")
    yield made
    catalog.close()


def test_a_catalogs_table_is_checked_at_its_current_snapshot(table, save):
    environment = os.environ | {"PYICEBERG_CATALOG__LOCAL__URI": table.catalog.properties["uri"]}
    arguments = [
        "sales.orders",
        "--catalog",
        "local",
        "-c",
        save("c.yaml", CONTRACT.text),
        "--format",
        "json",
    ]
    done = covenant("check", *arguments, env=environment)
    (report,) = json.loads(done.out)
    assert (done.returncode, report["rows"]) == (0, 2)
    assert report["snapshot_id"] == str(table.current_snapshot().snapshot_id)


def test_a_snapshot_pins_the_state(table):
    first = table.snapshots()[0].snapshot_id
    report = check(table.metadata_location, CONTRACT, snapshot=first)
    assert (faults(report), report.snapshot_id) == ([(1, "n", "min")], first)
    assert f"snapshot {first}" in str(report)


def test_what_names_no_state_of_a_table_is_an_error(table, save):
    with pytest.raises(CovenantError, match="no snapshot 5; its newest are"):
        check(table.metadata_location, CONTRACT, snapshot=5)
    with pytest.raises(CovenantError, match=r"v1\.metadata\.json: cannot read it as an Iceberg table"):
        check(save("v1.metadata.json", "{"), CONTRACT)
    with pytest.raises(CovenantError, match="--snapshot is for Iceberg"):
        check(save("t.csv", "n\n1\n"), CONTRACT, snapshot=5)
    with pytest.raises(CovenantError, match="is an Iceberg table"):
        expand([table.location().removeprefix("file://")], ReadOptions())
