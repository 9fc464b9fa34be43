import json

import pytest

from covenant_stream.contract.loading import parse_contract
from covenant_stream.contract.types import FIELD_TYPES
from tests.support import generated
from tests.support.dialects import passing


def test_the_rule_reference_is_current():
    assert generated.REFERENCE.read_text(encoding="utf-8") == generated.reference(), (
        f"run: {generated.COMMAND}"
    )


@pytest.mark.parametrize("name", FIELD_TYPES)
def test_the_examples_of_each_type_hold(name):
    contract = parse_contract(
        "{covenant: 1, id: a, version: 1.0.0, models: {m: {fields: {f: {type: " + name + "}}}}}"
    )
    assert passing(contract, [{"f": json.loads(text)} for text in generated.TYPES[name][1:]]) == [True, False]
