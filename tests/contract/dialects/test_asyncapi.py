import json

import pytest

from tests.support.dialects import errors, load, passing
from tests.support.registry_records import Reading, Writers, avro_record

AVRO = "application/vnd.apache.avro;version=1.9.0"


def requiring(**properties):
    return {"type": "object", "required": list(properties), "properties": properties}


def document(version, **messages):
    refs = {name: {"$ref": f"#/components/messages/{name}"} for name in messages}
    channel = {"messages": refs} if version == 3 else {"publish": {"message": {"oneOf": list(refs.values())}}}
    components = {"messages": messages, "schemas": {"n": {"type": "integer", "minimum": 1}}}
    top = {"asyncapi": f"{version}.0.0", "info": {"title": "shop", "version": "1.2"}}
    return json.dumps(top | {"channels": {"sales": channel}, "components": components})


@pytest.mark.parametrize(("version", "good", "bad"), [(2, b"trait", b"own"), (3, b"own", b"trait")])
def test_messages_are_selected_and_have_their_headers_and_key(version, good, bad):
    paid = {
        "payload": requiring(type={"const": "paid"}, n={"$ref": "#/components/schemas/n", "maximum": 0}),
        "headers": requiring(by={"const": "own"}),
        "traits": [{"headers": {"properties": {"by": {"const": "trait"}, "tries": {"type": "integer"}}}}],
        "bindings": {"kafka": {"key": {"type": "string", "maxLength": 2}}},
    }
    text = document(version, paid=paid, lost={"payload": requiring(type={"enum": ["lost"]})})
    assert (load(text).id, load(text).version, list(load(text).models)) == ("shop", "1.2.0", ["paid", "lost"])
    assert Reading(text).broken(
        {"value": b'{"type":"paid","n":1}', "headers": [("by", good)], "key": b"ab"},
        b'{"type":"lost"}',
        {"value": b'{"type":"paid","n":0}', "headers": [("by", good)]},
        {"value": b'{"type":"paid","n":1}', "headers": [("by", bad)]},
        {"value": b'{"type":"paid","n":1}', "headers": [("by", good), ("tries", b"x")]},
        {"value": b'{"type":"paid","n":1}', "headers": [("by", good)], "key": b"abc"},
    ) == [
        [],
        [],
        ["n:min"],
        ["<headers>.by:allowed"],
        ["<headers>.tries:type_mismatch"],
        ["<key>:max_length"],
    ]


@pytest.mark.parametrize("version", [2, 3])
def test_avro_messages_are_selected_by_name(registry, version):
    schemas = {"paid": avro_record("shop.Paid", n="int"), "lost": avro_record("shop.Lost", why="string")}
    messages = {
        name: {"payload": {"schemaFormat": AVRO, "schema": each}}
        if version == 3
        else {"schemaFormat": AVRO, "payload": each}
        for name, each in schemas.items()
    }
    writers = Writers(registry.url)
    written = [writers.avro(schemas["lost"], {"why": ""}), writers.avro(avro_record("shop.Paid"), {})]
    reading = Reading(document(version, **messages), schema_registry=registry.url)
    assert reading.broken(*written) == [[], ["n:required_missing"]]


def test_a_channel_without_a_tag_takes_a_record_that_matches_one_message():
    contract = load(document(3, a={"payload": requiring(a={})}, b={"payload": requiring(b={})}))
    records = [{"a": 1}, {"b": 1}, {}, {"a": 1, "b": 1}]
    assert passing(contract, records, model="sales") == [True, True, False, False]


@pytest.mark.parametrize(
    ("message", "term"),
    [
        ({"payload": {"schemaFormat": "application/raml+yaml", "schema": {}}}, "payload.schemaFormat"),
        ({"payload": {"type": "string"}}, "payload"),
        ({"payload": {"$ref": "gone.json"}}, "payload.$ref"),
        ({"payload": {}, "contentType": "application/xml"}, "contentType"),
        ({"payload": {}, "headers": {"additionalProperties": False}}, "headers"),
    ],
)
def test_a_refusal_names_the_term(message, term):
    text = document(3, odd=message, plain={"payload": requiring(a={})})
    assert [error.path for error in errors(text)] == [f"components.messages.odd.{term}"]


def test_the_corpus_loads(corpus):
    paths = (corpus / "schemas" / "asyncapi").glob("*.yml")
    contracts = {path.name.removesuffix("-asyncapi.yml"): load(path.read_text()) for path in paths}
    assert len(contracts) == 6
    assert passing(
        contracts["streetlights-kafka"], [{"percentage": 5}, {"percentage": 101}], model="dimLight"
    ) == [True, False]
