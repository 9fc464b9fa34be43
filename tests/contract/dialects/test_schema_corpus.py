"""Published JSON Schemas and the standard's own test suite, held to jsonschema-rs."""

import copy
import json
import random

import jsonschema_rs
import pytest

from covenant_stream.contract.documents import read_source
from covenant_stream.contract.loading import lint_contract, load_contract
from tests.support.dialects import passing

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    "",
    "x y",
    "open",
    "https://example.com/{",
    "2020-01-01T00:00:00Z",
    [],
    [1],
    {},
]


def describes_an_object(schema):
    return "object" in schema.get("type", "object") and all(map(describes_an_object, schema.get("oneOf", ())))


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(record, chance):
    record = copy.deepcopy(record)
    holder, key = chance.choice(list(places(record)))
    change = chance.choice(["replace", "replace", "remove", "add"])
    if change == "remove":
        del holder[key]
    else:
        holder["unheard_of" if change == "add" and isinstance(holder, dict) else key] = chance.choice(
            ODD_VALUES
        )
    return record


@pytest.fixture
def github(corpus, monkeypatch):
    folder = corpus / "schemas/github-webhooks"
    monkeypatch.chdir(folder)
    return folder


def test_iglus_schemas_load_in_full(corpus):
    paths = [path for path in (corpus / "schemas/iglu").rglob("*") if path.is_file()]
    refused, objects = [], 0
    for path in paths:
        schema = json.loads(path.read_bytes())
        if describes_an_object(schema):
            objects += 1
            contract, findings = lint_contract(read_source(path), str(path))
            if contract is None:
                refused.append((path, findings))
            else:
                assert contract.id == "/".join(path.parts[-4:-2])
                assert contract.version == path.name.replace("-", ".")
    assert (objects, refused) == (130, [])


def test_githubs_shared_schemas_load_in_full(github):
    paths = [path for path in github.glob("common/*") if describes_an_object(json.loads(path.read_bytes()))]
    assert len([load_contract(path) for path in paths]) == 61


def test_githubs_events_load_in_full_and_get_the_validators_verdicts(github):
    chance = random.Random(0)
    examples = [json.loads(line) for line in (github / "examples.ndjson").read_bytes().splitlines()]
    paths = sorted(path for path in github.glob("*/*.json") if path.parent.name != "common")
    verdicts = []
    for path in paths:
        contract = load_contract(path)
        validator = jsonschema_rs.validator_for(
            json.loads(path.read_bytes()),
            validate_formats=True,
            base_uri="schemas:///",
            retriever=lambda uri: json.loads((github / "common" / uri.rpartition("/")[2]).read_bytes()),
        )
        action = path.name.partition(".")[0]
        own = [
            each["payload"]
            for each in examples
            if (each["event"], each["payload"].get("action", "event")) == (path.parent.name, action)
        ]
        records = own + [mutated(record, chance) for record in own for _ in range(15)]
        expected = list(map(validator.is_valid, records))
        assert passing(contract, records, fast_path=False) == expected, path
        verdicts += expected
    assert (len(paths), len(verdicts)) == (32, 61 * 16)
    assert 100 < sum(verdicts) < len(verdicts) - 100


def needs_nothing_remote(schema):
    try:
        return bool(jsonschema_rs.validator_for(schema, offline=True))
    except ValueError:
        return False


def test_the_json_schema_suite_gets_its_verdicts(corpus):
    refused, total = [], 0
    paths = [*(corpus / "formats").rglob("*.json"), *(corpus / "schemas/json-schema-suite").glob("*.json")]
    for path in sorted(paths):
        for group in json.loads(path.read_bytes()):
            schema, cases = group["schema"], group["tests"]
            if not needs_nothing_remote(schema):
                continue
            total += len(cases)
            if isinstance(schema, dict):
                # An `$id` keeps the case's own `#/...` references pointing into it.
                schema = {"$id": "https://example.com/case"} | schema
            contract, found = lint_contract(
                json.dumps({"properties": {"f": schema}, "required": ["f"]}), path.name
            )
            if contract is None:
                refused.append((path.name, group["description"], len(cases), found))
                continue
            # These cases say that a format only describes, and we assert it.
            cases = [case for case in cases if "only an annotation" not in case["description"]]
            verdicts = passing(contract, [{"f": case["data"]} for case in cases])
            assert verdicts == [case["valid"] for case in cases], (path.name, group["description"])
    assert (total, refused) == (1711, [])
