import copy
import json

import pytest
from jsonschema import Draft7Validator

from covenant_stream.contract.documents import parse_document, read_source
from covenant_stream.contract.editor_schema import editor_schema
from covenant_stream.contract.rules import RULES
from covenant_stream.contract.wording import as_json
from tests.support import generated
from tests.support.cli import ROOT
from tests.support.dialects import errors

VALIDATOR = Draft7Validator(editor_schema())


def as_plain(text):
    return json.loads(as_json(parse_document(text, "example")))


EXAMPLES = {path.name: as_plain(read_source(path)) for path in sorted((ROOT / "contracts").glob("*.yaml"))}


def mappings(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from mappings(inner)


def test_the_published_schema_is_current_and_sound():
    assert generated.SCHEMA.read_text(encoding="utf-8") == generated.schema(), f"run: {generated.COMMAND}"
    Draft7Validator.check_schema(editor_schema())


@pytest.mark.parametrize("name", [name for name, example in EXAMPLES.items() if "covenant" in example])
def test_the_example_contracts_pass(name):
    VALIDATOR.validate(EXAMPLES[name])


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.key)
def test_the_examples_of_each_rule_pass(rule):
    for example in rule.examples:
        fields = {"f": as_plain(example.field)}
        VALIDATOR.validate(
            {"covenant": 1, "id": "a", "version": "1.0.0", "models": {"m": {"fields": fields}}}
        )


def test_a_misspelt_key_fails_in_every_mapping_as_it_does_in_the_parser():
    contract = copy.deepcopy(EXAMPLES["shipments.yaml"])
    places = list(mappings(contract))
    assert len(places) > 15
    for place in places:
        place["requird"] = True
        assert not VALIDATOR.is_valid(contract)
        assert errors(json.dumps(contract))
        del place["requird"]
