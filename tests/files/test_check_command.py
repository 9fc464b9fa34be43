import json
import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from pyarrow import parquet

from covenant_stream import check, parse_contract
from covenant_stream.engine.report import NAMED_UNDECLARED
from tests.support.cli import COVENANT, ROOT, covenant
from tests.support.contracts import contract_of, contract_text, sampling_contract
from tests.support.tables import as_ndjson

FIELDS = "n: {type: integer, min: 0}, note: {type: string, max_length: 3, on_violation: warn}"
BAD = as_ndjson([{"n": 1}, {"n": -5}])


@pytest.fixture
def run(save, tmp_path):
    def check_with(*arguments, policy="", **options):
        save(
            "c.yaml",
            contract_text(
                FIELDS, top=f"policy: {{{policy}}}", name="t", model_name="t", owner="t@example.com"
            ),
        )
        return covenant("check", "-c", "c.yaml", *arguments, cwd=tmp_path, **options)

    save("bad.ndjson", BAD)
    return check_with


def test_the_human_report_names_the_rule_the_row_and_the_value(run):
    done = run("bad.ndjson")
    assert done.returncode == 1
    assert done.out.splitlines() == [
        "FAIL  bad.ndjson  [t v1.0.0, model t]",
        "  rows checked: 2   violations: 1",
        "  contract owner: t@example.com",
        "  by rule:",
        "    n  min  × 1",
        "  samples:",
        '    [row 1] field "n" value -5 is below min 0',
    ]


def test_the_json_report_has_the_published_keys(run):
    message = 'row 1: field "n" value -5 is below min 0'
    assert json.loads(run("-", "--format", "json", stdin=BAD).out) == [
        {
            "contract_id": "t",
            "contract_version": "1.0.0",
            "owner": "t@example.com",
            "model": "t",
            "source": "<stdin>",
            "status": "fail",
            "rows": 2,
            "violations": 1,
            "per_rule": [{"field": "n", "rule": "min", "count": 1}],
            "samples": [
                {"model": "t", "field": "n", "rule": "min", "row": 1, "value": "-5", "message": message}
            ],
        }
    ]


@pytest.mark.parametrize(
    ("policy", "flags", "code"),
    [
        ("max_violations: 1", [], 1),
        ("max_violations: 1", ["--max-violations", "2"], 0),
        ("on_violation: warn", [], 0),
    ],
)
def test_the_budget_covers_all_files_together(run, save, policy, flags, code):
    save("more.csv", "n,note\n-1,too long\n")
    done = run("bad.ndjson", "more.csv", *flags, policy=policy)
    assert done.returncode == code
    assert done.out.count("FAIL" if code else "WARN") == 2
    assert done.out.endswith("rows checked: 3   violations: 3\n")


def test_parquet_is_read_from_a_pipe(run, tmp_path):
    parquet.write_table(pa.table({"n": [1, -5]}), tmp_path / "t.parquet")
    assert "[row 1]" in run("-", stdin=(tmp_path / "t.parquet").read_bytes()).out


def test_one_corrupt_file_fails_the_run_and_nothing_passes(run, save):
    save("good.ndjson", "{}\n")
    save("cut.ndjson", BAD[:-3])
    done = run("good.ndjson", "cut.ndjson", policy="on_violation: warn")
    assert (done.returncode, done.out) == (2, "")
    assert done.err.startswith("covenant: error: cut.ndjson: it is truncated")


def test_junit_fails_the_fields_that_block_and_keeps_text_as_text(run, save, tmp_path):
    save("odd.ndjson", as_ndjson([{"n": "<a>\x1b\x85\uffff&", "note": "too long"}]))
    done = run("odd.ndjson", "--junit", "out.xml")
    suites = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("3", "1")
    assert "<a>" in suites.find("testsuite/testcase[@name='n']/failure").text
    assert "max_length" in suites.find("testsuite/testcase[@name='note']/system-out").text
    assert "\x85" not in done.out
    assert run("odd.ndjson", "--format", "junit").stdout == (tmp_path / "out.xml").read_bytes()


def test_a_consumer_checks_only_what_it_reads(save):
    data = save(
        "t.csv", "order_id,amount_cents,currency,customer_email,extra\nord_a1b2c3d4e5f6,5,BTC,nobody,1\n"
    )
    manifest = ROOT / "contracts/consumers/finance_rollup.yaml"
    done = covenant(
        "check", data, "-c", ROOT / "contracts/orders.yaml", "--as-consumer", manifest, "--format", "json"
    )
    (report,) = json.loads(done.out)
    assert report["as_consumer"] == "finance_rollup"
    assert report["per_rule"] == [{"field": "currency", "rule": "allowed", "count": 1}]


def test_a_contract_with_unenforced_terms_gives_a_partial_report():
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {"n": {"type": "integer", "$ref": "https://example.com/n.json"}},
    }
    report = check([{"n": 1}], parse_contract(json.dumps(schema), allow_unenforced=True))
    assert str(report).startswith("PASS (partial)")
    assert report.as_json()["unenforced"] == [term.path for term in report.contract.unenforced] != []


def test_counts_stay_exact_and_the_report_bounded():
    contract = contract_of("n: {type: integer, min: 0}", "strict: true", top="policy: {sample_violations: 2}")
    report = check([{"n": -1, f"key{number}": 0} for number in range(10_000)], contract)
    assert report.violations == sum(report.per_rule.values()) == 20_000
    assert report.per_rule["<undeclared>", "unexpected_field"] == 10_000 - NAMED_UNDECLARED
    assert len(report.samples) == 2 + NAMED_UNDECLARED + 2


def test_every_repeat_counts_even_after_a_blocked_first():
    contract = sampling_contract("id: {type: integer, unique: true}, n: {type: integer, min: 0}")
    report = check([{"id": 1, "n": -1}, {"id": 1}, {"id": 1}], contract)
    assert report.per_rule == {("n", "min"): 1, ("id", "unique"): 2}


def test_progress_shows_on_a_terminal_only(run, tmp_path):
    assert run("bad.ndjson").err == ""
    ours, theirs = pty.openpty()
    command = [*COVENANT, "check", "bad.ndjson", "-c", "c.yaml"]
    subprocess.run(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=theirs, check=False)
    shown = os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"bad.ndjson: 2 rows, 100%" in shown


@pytest.mark.parametrize(
    ("name", "unwanted"), [("t.ndjson", "numpy"), ("t.csv", "pandas"), ("t.parquet", "pandas")]
)
def test_a_check_does_not_import_what_it_does_not_need(name, unwanted, save, tmp_path):
    save("t.ndjson", BAD)
    save("t.csv", "n;x;at\n-1;1,5;2024-01-01T00:00:00Z\n")
    at = pa.array([0], pa.timestamp("ns", "UTC"))
    parquet.write_table(pa.table({"n": [-1], "x": [1.5], "at": at, "list": [[1]]}), tmp_path / "t.parquet")
    fields = f"{FIELDS}, x: {{type: float, allowed: [1]}}, at: {{type: timestamp, min: 2020-01-01T00:00:00Z}}"
    save("c.yaml", contract_text(fields))
    code = "import sys; from covenant_stream.cli import run; run(sys.argv[1:]); "
    code += f"sys.exit({unwanted!r} in sys.modules)"
    command = [sys.executable, "-c", code, "check", name, "-c", "c.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert (done.returncode, done.stdout[:4]) == (0, b"FAIL")
