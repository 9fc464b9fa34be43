import json

import pytest

from covenant_stream.contract.expressions import Expression
from covenant_stream.contract.loading import load_contract, parse_contract
from covenant_stream.engine import payload_rows
from covenant_stream.engine.batch import Origins
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.natives import json_value
from covenant_stream.engine.rows import Values
from covenant_stream.engine.slow_terms import slow_terms
from covenant_stream.unique.keys import UniqueJudge
from tests.fuzz.expressions import ODD_TIMES, USUAL_TIMES
from tests.support.cli import ROOT
from tests.support.judging import judge_lines


def contract_with(models, version="2.0.0", **more):
    return parse_contract(
        json.dumps({"covenant": 1, "id": "t", "version": version, "models": models, **more}), "t"
    )


def checking(expr, **fields):
    return contract_with({"m": {"fields": fields, "checks": [{"name": "c", "expr": expr}]}})


def run_of(*records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def forbid_the_slow_way(monkeypatch):
    monkeypatch.setattr(payload_rows, "read_json", lambda *_: pytest.fail("a record was parsed"))
    monkeypatch.setattr(Expression, "evaluate", lambda *_: pytest.fail("the CEL library was asked"))


def test_clean_shipments_are_neither_parsed_nor_given_to_the_library(monkeypatch):
    def shipment(number):
        return {
            "shipment_id": f"{number:08x}-e89b-12d3-a456-426614174000",
            "state": "packed",
            "customer": {"email": f"user{number}@example.com"},
            "created_at": "2026-01-01T00:00:00.000000001Z",
            "shipped_at": "2026-01-01T00:00:00.000000002Z",
        }

    judge = UniqueJudge(Judge(load_contract(ROOT / "contracts/shipments.yaml")))
    judge_lines(judge, run_of(shipment(0)), 0, 0)
    forbid_the_slow_way(monkeypatch)
    outcome, _ = judge_lines(judge, run_of(*map(shipment, range(1, 9))), 1, 0)
    assert (outcome.proved, outcome.verdicts) == (8, [])


def test_event_types_and_older_versions_are_told_apart_without_parsing(monkeypatch):
    def model(name):
        return {"fields": {name: {"type": "integer", "required": True}, "type": {"type": "string"}}}

    run = run_of({"type": "a", "x": 1}, {"type": "b", "y": 2}, {"type": "a", "x": 3})
    selecting = Judge(contract_with({"a": model("x"), "b": model("y")}, select={"field": "type"}))
    migrating = Judge(
        contract_with({"a": model("x")}), also_accept=[contract_with({"a": model("y")}, "1.0.0")]
    )
    for judge in (selecting, migrating):
        judge_lines(judge, run, 0, 0)
    forbid_the_slow_way(monkeypatch)
    for judge in (selecting, migrating):
        outcome, passed = judge_lines(judge, run, 0, 0)
        assert ([part.records for part in outcome.parts if part.records], passed) == ([2, 1], run)


@pytest.mark.parametrize(
    ("expr", "size"),
    [("this.a.all(x, x == 1)", 10_001), ("this.a.all(x, this.a.all(y, x == y))", 101)],
)
def test_a_loop_past_the_librarys_limit_gets_the_librarys_verdict(expr, size):
    contract = checking(expr, a={"type": "array", "items": {"type": "integer"}})
    run = run_of({"a": [1] * size}, {"a": [1] * 50})
    fast, exact = (judge_lines(Judge(contract, fast_path=on), run, 0, 0)[0] for on in (True, False))
    assert fast.verdicts == exact.verdicts
    assert [verdict.index for verdict in exact.verdicts] == [0]


@pytest.mark.parametrize("expr", ["this.a < this.b", "this.a == this.b", "this.b - this.a > duration('0s')"])
def test_every_pair_of_awkward_timestamps_gets_the_librarys_verdict(expr):
    contract = checking(expr, a={"type": "timestamp"}, b={"type": "timestamp"})
    times = USUAL_TIMES + ODD_TIMES
    run = run_of(*({"a": first, "b": second} for first in times for second in times))
    fast, exact = (judge_lines(Judge(contract, fast_path=on), run, 0, 0)[0] for on in (True, False))
    assert fast.verdicts == exact.verdicts
    assert 0 < len(exact.verdicts) < exact.count


def test_a_value_that_json_cannot_hold_gets_the_librarys_verdict():
    contract = checking("this.o.n == 1", o={"type": "object", "fields": {"n": {"type": "integer"}}})
    records = [json_value({"o": {"n": 1, "other": other}}) for other in (b"bytes", "text")]
    fast, exact = (
        Judge(contract, fast_path=on).judge(Values(records, Origins(range(2), 0))) for on in (True, False)
    )
    assert fast.verdicts == exact.verdicts
    assert [verdict.index for verdict in exact.verdicts] == [0]


def test_slow_terms_are_named():
    contract = checking(
        "this.s.split(',').size() > 1",
        s={"type": "string", "max_length": 5000},
        n={"type": "integer", "min": 0, "multiple_of": 5},
    )
    rule, check = slow_terms(contract)
    assert (rule.path, check.path) == ("models.m.fields.n", "models.m.checks[0]")
    assert "cannot prove `multiple_of`," in rule.message
    assert "uses `split` on string and string" in check.message
    assert slow_terms(load_contract(ROOT / "contracts/shipments.yaml")) == []
