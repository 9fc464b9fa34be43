"""The examples that the rule reference shows, run on every path."""

import csv
import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import covenant_stream
from covenant_stream.contract.rules import RULES
from covenant_stream.engine.judge import Judge
from tests.support.contracts import contract_of
from tests.support.judging import judge_lines

EXAMPLES = [pytest.param(rule, example, id=example.field) for rule in RULES for example in rule.examples]
_NATIVE = {
    "decimal": Decimal,
    "float": float,
    "date": date.fromisoformat,
    "timestamp": datetime.fromisoformat,
}


def of_outcome(outcome):
    return [(verdict.index, one.rule) for verdict in outcome.verdicts for one in verdict.violations]


def of_report(report):
    return sorted((sample["row"], sample["rule"]) for sample in report.as_json()["samples"])


@pytest.mark.parametrize(("rule", "example"), EXAMPLES)
def test_example_on_every_path(rule, example, tmp_path):
    contract = contract_of(f"a: {example.field}")
    kind = contract.model().fields["a"].type
    texts = [*example.passes, *example.fails]
    expected = [(row, rule.key) for row in range(len(example.passes), len(texts))]
    assert example.passes
    assert example.fails

    lines = "".join(f'{{"a":{text}}}\n' for text in texts).encode()
    fast = Judge(contract)
    judge_lines(fast, lines, 0, 0)
    for judge in (Judge(contract, fast_path=False), fast):
        assert of_outcome(judge_lines(judge, lines, 0, 0)[0]) == expected

    values = [json.loads(text, parse_float=float if kind == "array" else Decimal) for text in texts]
    natives = list(map(_NATIVE.get(kind, lambda value: value), values))
    results = covenant_stream.Validator(contract).judge_all({"a": value} for value in natives)
    assert [(result.row, one.rule) for result in results for one in result.violations] == expected

    pq.write_table(pa.table({"a": natives}), tmp_path / "a.parquet")
    assert of_report(covenant_stream.check(tmp_path / "a.parquet", contract)) == expected

    # An empty cell is null, not an empty string.
    if "" not in values:
        with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("row", "a"), *enumerate(texts if kind == "array" else values)])
        assert of_report(covenant_stream.check(tmp_path / "a.csv", contract)) == expected
