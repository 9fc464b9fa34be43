import json

import pytest

from covenant_stream.contract.loading import parse_contract
from covenant_stream.evolution.consumer_schemas import check_schemas
from covenant_stream.evolution.manifests import load_manifest
from tests.support.contracts import unowned_text
from tests.support.evolution import manifest_text, topic_text

CONTRACT = unowned_text("""
  state: {type: string, required: true, allowed: [new, paid]}, id: {type: uuid},
  note: {type: string, nullable: true},
  price: {type: float, min: 0.1}, pin: {type: string, sensitive: true, allowed: [SECRET]},
  lines: {type: array, items: {type: object, fields: {qty: {type: integer, min: 1, max: 9}}}}""")
STALE = {"properties": {"state": {"enum": ["new"]}}}


def quantity(**terms):
    return {
        "lines": {
            "type": "array",
            "items": {"type": "object", "properties": {"qty": {"type": "integer", **terms}}},
        }
    }


@pytest.fixture
def findings(write):
    def findings(document, use="", contract=CONTRACT):
        write("s.json", json.dumps(document))
        loaded = load_manifest(write("m.yaml", manifest_text(f"schema: s.json, {use}")))
        return "\n".join(
            f"{each.level} {each.message}" for each in check_schemas(loaded, parse_contract(contract))
        )

    return findings


@pytest.mark.parametrize(
    ("properties", "said"),
    [
        (
            {"state": {"enum": ["paid", "new"]}, "id": {"type": "string"}, **quantity(minimum=1, maximum=9)},
            "",
        ),
        ({"state": {"type": "string"}, "price": {"type": "number", "minimum": 0.1}, **quantity()}, ""),
        ({"state": {"enum": ["new"]}}, 'lacks "paid"'),
        ({"state": {"enum": ["new", "paid", "gone"]}}, 'has "gone"'),
        ({"id": {"enum": ["x"]}}, "the contract allows any value"),
        ({"price": {"type": "integer"}}, "has type integer, and in the contract float"),
        (quantity(maximum=5), '"lines[].qty" has max 5, and the contract has max 9'),
        (quantity(maximum=99), "has max 99"),
        ({"note": {"type": "string"}}, "it may be null"),
        ({"id": {}, "stat": {}}, 'no field "stat"; did you mean "state"'),
        ({"other": {}}, "none of its properties"),
        ({"pin": {"enum": ["x"]}}, "lacks 1 value (hidden)"),
    ],
)
def test_an_enum_a_type_or_a_bound_must_match(findings, properties, said):
    found = findings({"type": "object", "properties": properties})
    assert (said in found and found.startswith("error") and "SECRET" not in found) if said else found == ""


@pytest.mark.parametrize(
    "document",
    [
        {"name": "find", "input_schema": STALE},
        [{"type": "function", "function": {"name": "find", "parameters": STALE}}],
        {"tools": [{"name": "other", "inputSchema": {}}, {"name": "find", "inputSchema": STALE}]},
    ],
)
def test_each_form_of_tool_definition(findings, document):
    assert findings(document, "tool: find").startswith('error tool "find": the enum of "state" lacks "paid"')
    assert 'did you mean "find"' in findings(document, "tool: fnid")


def test_a_tool_may_require_more_and_have_parameters_of_its_own(findings):
    schema = {"properties": {"id": {"type": "string"}, "limit": {}}, "required": ["id"]}
    assert '"id" is required' in findings(schema, "fields: [id]")
    found = findings({"name": "t", "parameters": schema}, "fields: [id]")
    assert found == 'warning tool "t": the contract has no field "limit"'


def test_an_enum_of_event_types_is_held_to_the_models_that_are_read(findings):
    schema, contract = {"properties": {"type": {"enum": ["x"]}}}, topic_text("m: x, n: y")
    assert findings(schema, "model: m", contract) == ""
    assert 'lacks "y"' in findings(schema, "", contract)


@pytest.mark.parametrize("document", [[], 5, {}, {"name": "t", "parameters": 1}, {"properties": 3}])
def test_what_is_no_schema_is_an_error(findings, document):
    assert findings(document).startswith("error")


def test_the_schema_fails_the_build_and_is_neither_a_contract_nor_a_manifest(cli, write, commit):
    write("all/c.yaml", CONTRACT)
    write("all/r/m.yaml", manifest_text("schema: tool.json") + "  - {contract: c, schema: plain.json}")
    write("all/r/tool.json", json.dumps({"name": "t", "parameters": STALE}))
    write("all/r/plain.json", json.dumps({"properties": {"id": {}}}))
    commit()
    for readers in ("all/r", "main:all/r"):
        done = cli("consumer-check", readers, "-c", "all/c.yaml")
        assert (done.code, 'lacks "paid"' in done.out) == (1, True)
    done = cli("contracts", "all", "--format", "json")
    assert (len(done.json["contracts"]), done.err) == (1, "")
