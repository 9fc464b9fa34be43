import pytest

from covenant_stream.contract.loading import parse_contract
from covenant_stream.kafka.partition_key_check import scattered_key

RECORD = b'{"id": 42, "shop": "eu-1", "user": {"name": "ab"}}'


def model(fields="id: {type: integer, unique: true}", more=""):
    text = f"{{covenant: 1, id: c, version: 1.0.0, models: {{m: {{fields: {{{fields}}}{more}}}}}}}"
    return parse_contract(text, "c.yaml").model()


@pytest.mark.parametrize("key", [b"42", b'"42"', b'{"id": 42}', (42).to_bytes(8), (42).to_bytes(4)])
def test_a_key_made_of_the_unique_value_keeps_equals_together(key):
    assert scattered_key(model(), key, RECORD) is None


@pytest.mark.parametrize("key", [None, b"eu-1", b"eu-1:42", b'{"id": 42, "shop": "eu-1"}'])
def test_any_other_key_scatters_them(key):
    assert scattered_key(model(), key, RECORD) == "id"


def test_any_part_of_a_compound_key_will_do():
    fields = "shop: {type: string}, user: {type: object, fields: {name: {type: string}}}"
    compound = model(fields, ", unique_together: [[shop, user.name]]")
    assert [scattered_key(compound, key, RECORD) for key in (b"ab", b"eu-1/ab", b"42")] == [
        None,
        None,
        "shop, user.name",
    ]
