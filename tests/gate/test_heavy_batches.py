"""Records that break many rules each are judged a few at a time, and every count stays exact."""

import json

import pyarrow as pa
import pytest

from covenant_stream.contract.loading import parse_contract
from covenant_stream.files.checking import check_source
from covenant_stream.files.source import ReadOptions
from tests.support.cli import covenant

FIELDS = {f"f{number}": {"type": "string", "required": True} for number in range(100)}
CONTRACT = json.dumps(
    {"covenant": 1, "id": "wide", "version": "1.0.0", "models": {"wide": {"fields": FIELDS}}}
)


@pytest.mark.parametrize("kind", ["lines", "table"])
def test_a_file_is_checked_in_pieces(tmp_path, kind):
    data = tmp_path / "empty.ndjson"
    data.write_text("{}\n" * 250)
    if kind == "table":
        data = pa.table({name: pa.nulls(250, pa.string()) for name in FIELDS})
    report = check_source(data, parse_contract(CONTRACT, "wide"), None, ReadOptions())
    assert (report.rows, report.violations) == (250, 25_000)


def test_the_pipe_keeps_order_and_row_numbers(tmp_path):
    contract, dead = tmp_path / "wide.json", tmp_path / "dead.ndjson"
    contract.write_text(CONTRACT)
    clean = json.dumps(dict.fromkeys(FIELDS, "")).encode() + b"\n"
    done = covenant("gate", "-c", contract, "--dlq", dead, stdin=(b"{}\n\n" * 125 + clean) * 2)
    letters = [json.loads(line) for line in dead.read_bytes().splitlines()]
    assert done.stdout == clean * 2
    assert [letter["row"] for letter in letters] == [*range(125), *range(126, 251)]
    assert {len(letter["violations"]) for letter in letters} == {100}
