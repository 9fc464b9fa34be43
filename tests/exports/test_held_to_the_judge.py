"""An export takes every record that the judge lets through, and lists the term behind any other it takes."""

import json
import random
import re
from decimal import Decimal

import jsonschema_rs
import pytest

from covenant_stream import Validator, parse_contract
from covenant_stream.contract.rules import RULES
from covenant_stream.contract.wording import as_json
from covenant_stream.exports import export
from tests.support.contracts import contract_of
from tests.test_one_judge import case

POLICIES = ["", "", "on_violation: warn, ", "on_unknown_model: pass, ", "on_unknown_model: warn, "]
STRAYS = [None, 1, 1.0, "a", True, [], {}]
TERMS = {
    "type_mismatch": {"type", "one_of"},
    "required_missing": {"required"},
    "null_not_allowed": {"nullable"},
    "unexpected_field": {"strict"},
    "unknown_model": {"select"},
    "check": {"checks"},
}
"""The terms behind the rules that are not named after theirs."""


def varied(seed):
    """A case with other severities, and with records that lack a key or have a stray value."""
    contract, records, _ = case(seed)
    chance = random.Random(seed)
    actions = [""] * 12 + ["on_violation: warn, ", "on_violation: block, "]
    text = contract.text.replace("on_violation: warn, ", "").replace(", on_violation: warn", "")
    text = re.sub(r"\{(?=type: )", lambda _: "{" + chance.choice(actions), text)
    text = text.replace("policy: {", "policy: {" + chance.choice(POLICIES[: 5 if contract.select else 3]))
    for record in records[:15]:
        key = chance.choice([*record, "z"])
        records += [record | {key: chance.choice(STRAYS)}, {k: v for k, v in record.items() if k != key}]
    return parse_contract(text), list(map(as_json, [*records, [1]]))


def oracle(contract):
    exported = export(contract, "json-schema")
    schema = json.loads(exported.text, parse_float=Decimal)
    jsonschema_rs.meta.validate(schema)
    is_valid = jsonschema_rs.validator_for(schema, validate_formats=True, offline=True).is_valid
    return exported, lambda line: is_valid(json.loads(line, parse_float=Decimal))


def results(contract, lines, model=None):
    return list(Validator(contract, model).judge_all([line.encode() for line in lines]))


def is_listed(violation, exported):
    """Whether its term is left out, or one that holds the field, or the way that models are selected."""
    for path, _ in exported.left_out:
        steps = re.sub(r"^models\.\w+|\.fields(?=\.)|\.one_of\[\d+\](?=\.)|\[\d+\]$", "", path)
        label, _, term = steps.rpartition(".")
        label = label.replace(".items", "[]").replace(".values", ".*").removeprefix(".")
        if term in ("select", "one_of", "values", "fields", "items", "type") and violation.label != label:
            if term != "type" and violation.label.startswith(label):
                return True
        elif term in TERMS.get(violation.rule, {violation.rule}) | {"one_of"} and (
            label == violation.label or not label
        ):
            return True
    return False


def held(contract, lines, exported, verdicts, judged):
    """How many records both passed, and how many both refused."""
    passed = refused = 0
    for line, taken, result in zip(lines, verdicts, judged, strict=True):
        blocking = [each for each in result.violations if each.blocks]
        assert taken or blocking, (contract.text, line, exported.text)
        if taken:
            unlisted = [each for each in blocking if not is_listed(each, exported)]
            assert not unlisted, (contract.text, line, exported.text)
        passed, refused = passed + (not blocking), refused + (not taken)
    return passed, refused


def held_as_json_schema(contract, lines):
    exported, takes = oracle(contract)
    return held(contract, lines, exported, map(takes, lines), results(contract, lines))


def held_as_odcs(contract, lines):
    exported = export(contract, "odcs")
    again, counts = parse_contract(exported.text), []
    # ODCS describes only objects, though under `warn` a record of another kind goes on.
    lines = [line for line in lines if line.startswith("{")]
    for model in contract.models:
        # A record that only the export passes would claim its unique keys there.
        judged = results(contract, lines, model)
        order = sorted(range(len(lines)), key=lambda at: any(each.blocks for each in judged[at].violations))
        in_order = [lines[at] for at in order]
        verdicts = [not any(v.blocks for v in each.violations) for each in results(again, in_order, model)]
        counts.append(held(contract, in_order, exported, verdicts, results(contract, in_order, model)))
    return [sum(column) for column in zip(*counts, strict=True)]


EXPORTS = pytest.mark.parametrize("hold", [held_as_json_schema, held_as_odcs])


@EXPORTS
def test_random_contracts(hold):
    passed, refused = map(sum, zip(*(hold(*varied(seed)) for seed in range(150)), strict=True))
    assert passed > 2000 and refused > 1000


@EXPORTS
def test_each_rules_examples(hold):
    for example in (example for rule in RULES for example in rule.examples):
        lines = [f'{{"a": {value}}}' for value in (*example.passes, *example.fails)]
        assert hold(contract_of(f"a: {example.field}"), lines)[0] == len(example.passes)


LENIENT = {
    "type: timestamp": ["2024-03-10 14:22:35Z", "1998-12-31T22:59:60Z"],
    "type: timestamp, allowed: ['2024-01-01T00:00:00Z']": ["2024-01-01T01:00:00+01:00"],
    "type: time": ["12:00:00", "23:59:60Z"],
    "type: uuid, pattern: '^A'": ["A" * 8 + "-0000-0000-0000-" + "0" * 12],
    "type: string, format: email, pattern: x": ["te..xt@é.com"],
    "type: string, format: uri": ["https://example.org/a®%"],
    "type: string, format: hostname": ["ab--c.com"],
    "type: string, format: rfc5321_email": ["a" * 70 + "@b"],
    "type: string, pattern: '(?i)^abc$'": ["ABC"],
    r"type: string, pattern: '^.\S\z'": ["\r\xa0"],
    "type: string, allowed: ['${HOME}']": ["${HOME}"],
    "type: decimal, allowed: [1.5], min: '1'": ["1.50", "+15e-1"],
    "type: decimal, precision: 3": [1.25],
    "type: integer, whole_floats: true": [1.0, 1e20],
    "type: float, min: 0.100000000000000001, allowed: [0.100000000000000001]": [0.1],
    "type: float, min: 1e-7, max: 1e30": [1e-7, 1e30],
    "type: string, nullable: true, required: true, allowed: [a], json_schema: {const: a}": [None],
    "type: any, json_schema: {$schema: 'http://json-schema.org/draft-07/schema#', items: [true]}": [[1]],
}


@EXPORTS
@pytest.mark.parametrize("field", LENIENT)
def test_values_that_the_nearest_keyword_would_refuse(hold, field):
    lines = [as_json({"a": value}) for value in LENIENT[field]]
    assert hold(contract_of(f"a: {{{field}}}"), lines)[0] == len(lines)


@EXPORTS
def test_rules_that_a_threshold_tolerates(hold):
    union = "{type: any, select: k, one_of: [{type: object, when: [x]}]}"
    contract = contract_of(
        f"a: {{type: integer, min: 0, max: 5}}, u: {union}",
        "quality: [{rules: [min, allowed], max_violation_rate: 0.5}]",
    )
    assert tuple(hold(contract, ['{"a": -1}', '{"u": {"k": "y"}}', '{"a": 6}'])) == (2, 1)


def test_a_rule_with_references_keeps_its_meaning():
    tree = "{properties: {$ref: {const: {$ref: '#'}}, next: {$ref: '#'}, n: {$ref: '#/$defs/n'}}"
    contract = contract_of(f"a: {{type: object, json_schema: {tree}, $defs: {{n: {{minimum: 1}}}}}}}}")
    values = [{"next": {"n": 1}}, {"$ref": {"$ref": "#"}}, {"next": {"n": 0}}]
    assert held_as_json_schema(contract, [as_json({"a": each}) for each in values]) == (2, 1)


@pytest.mark.parametrize(
    ("unknown", "tags", "counts"),
    [("block", ["x", "y"], (2, 4)), ("pass", ["x", "y"], (5, 1)), ("pass", [1, 2], (5, 0))],
)
def test_a_nested_selector(unknown, tags, counts):
    contract = parse_contract(
        "covenant: 1\nid: t\nversion: 1.0.0\nselect: {field: meta.kind}\n"
        f"policy: {{on_unknown_model: {unknown}}}\nmodels:\n"
        f"  a/b c: {{when: [{tags[0]}], fields: {{n: {{type: string}}}}}}\n"
        f"  rule0: {{when: [{tags[1]}], fields: {{n: {{type: boolean}}}}}}"
    )
    records = [{"meta": {"kind": tag}, "n": True} for tag in (*tags, 1.0)]
    records += [{"meta": {"kind": tags[0]}}, {"meta": 1}, {}]
    assert held_as_json_schema(contract, list(map(as_json, records))) == counts
