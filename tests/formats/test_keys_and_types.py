"""Framed and wrapped keys, models selected by a schema's name, and tagged unions."""

import json

import pytest

from covenant_stream.errors import StillAskingError
from covenant_stream.formats import schema_cache
from tests.support.contracts import contract_text
from tests.support.registry_events import framed_avro
from tests.support.registry_records import Reading, Writers, avro_record, message_class

KEYED = contract_text(
    "id: {type: integer}", "key: {type: object, fields: {id: {type: integer, same_as: id}}}"
)
NAMED = """
covenant: 1
id: shop
version: 1.0.0
select: {schema_name: true}
models:
  Paid: {fields: {n: {type: integer, max: 1}}}
  sent: {when: [shop.Sent], fields: {n: {type: integer, min: 5}}}
"""
TAGGED = contract_text(
    "way: {type: any, select: kind, one_of: ["
    "{type: object, when: [card], strict: true, fields: {level: {type: integer, required: true},"
    " note: {type: string, required: true, nullable: true}}},"
    "{type: object, when: [bank], strict: true, fields: {level: {type: string}, iban: {type: string}}}]}"
)


def keyed(key, **more):
    return {"value": b'{"id": 1}', "key": key, **more}


def test_framed_keys_are_read_and_an_unreadable_one_gets_a_verdict(registry):
    one, two = (framed_avro(registry, avro_record("Key", id="int"), {"id": each}) for each in (1, 2))
    in_header = keyed(one[5:], headers=[("__key_schema_id", one[:5])])
    reading = Reading(KEYED, schema_registry=registry.url)
    assert reading.broken(keyed(one), in_header, keyed(b'{"id": 1}'), keyed(None)) == [[]] * 4
    assert reading.broken(keyed(two), keyed(one + b"x"), keyed(b"\0")) == [
        ["<key>.id:same_as"],
        ["<key>:type_mismatch"],
        ["<key>:type_mismatch"],
    ]


@pytest.mark.parametrize(("expr", "broken"), [("this.id == 1", [[], []]), ("key.id == 1", [[], ["c:check"]])])
def test_keys_are_read_only_for_a_check_that_uses_them(registry, expr, broken):
    key = framed_avro(registry, avro_record("Key", id="int"), {"id": 1})
    contract = contract_text("id: {type: integer}", f"checks: [{{name: c, expr: '{expr}'}}]")
    assert Reading(contract, schema_registry=registry.url).broken(keyed(key), keyed(key[:5])) == broken
    assert bool(registry.asked) == ("key" in expr)


def test_the_wait_for_a_keys_unknown_schema_ends_though_the_values_are_read_again(registry, monkeypatch):
    monkeypatch.setattr(schema_cache, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(schema_cache, "GRACE_SECONDS", 0.8)
    reading = Reading(KEYED, schema_registry=registry.url, trust_schema_not_found=True)
    for _ in range(200):
        try:
            (key,) = reading.decoder(reading.batch([keyed(b"\0\0\0\0\x09\2")])).keys
            break
        except StillAskingError:
            key = None
    assert "has no schema 9" in repr(key)


def test_connects_keys_are_unwrapped():
    day = {"type": "int32", "name": "io.debezium.time.Date"}
    keys = [json.dumps({"schema": day, "payload": each}).encode() for each in (20000, 1)]
    contract = contract_text("id: {type: integer}", "key: {type: date, min: '2020-01-01'}")
    assert Reading(contract, envelope="connect").broken(*map(keyed, keys)) == [[], ["<key>:min"]]


@pytest.mark.parametrize("form", ["avro", "avro union", "protobuf", "protobuf header"])
def test_a_schemas_name_selects_the_model(registry, form):
    names = ["shop.Paid", "shop.Sent", "shop.Lost"]
    schemas = [avro_record(name, n="int") for name in names]
    if form == "avro":
        records = [framed_avro(registry, each, {"n": 3}) for each in schemas]
    elif form == "avro union":
        records = [framed_avro(registry, schemas, (name, {"n": 3})) for name in names]
    else:
        messages = "".join(f"message {name[5:]} {{ int32 n = 1; }}" for name in names)
        source = {"shop.proto": f'syntax = "proto3"; package shop; {messages}'}
        writers = Writers(registry.url, in_header="header" in form)
        records = [writers.protobuf(message_class(source, name)(n=3)) for name in names]
    unknown = ["<schema>:unknown_model"]
    broken = Reading(NAMED, schema_registry=registry.url).broken(*records, b"{}", None)
    assert broken == [["n:max"], ["n:min"], unknown, unknown, []]


@pytest.mark.parametrize("form", ["avro", "protobuf"])
def test_each_object_of_a_tagged_union_is_read_as_its_own_entry_asks(registry, form):
    ways = [{"kind": "card", "level": 1}, {"kind": "bank", "level": 1}, {"kind": "cash", "level": 1}]
    if form == "avro":
        day, text = {"type": "int", "logicalType": "date"}, ["null", "string"]
        schema = avro_record("Pay", way=avro_record("Way", level=day, note=text, iban=text, kind="string"))
        records, level = [framed_avro(registry, schema, {"way": way}) for way in ways], "1970-01-02"
    else:
        source = """syntax = "proto3"; enum Level { LOW = 0; HIGH = 1; } message Pay { Way way = 1; }
            message Way { Level level = 1; optional string note = 2; string iban = 3; string kind = 4; }"""
        pay, writers = message_class({"pay.proto": source}, "Pay"), Writers(registry.url)
        records, level = [writers.protobuf(pay(way=way)) for way in ways], "HIGH"
    reading = Reading(TAGGED, schema_registry=registry.url)
    assert [reading.value(each)["way"] for each in records[:2]] == [
        {"kind": "card", "level": 1, "note": None},
        {"kind": "bank", "level": level},
    ]
    assert reading.broken(*records) == [[], [], ["way.kind:allowed"]]


@pytest.mark.parametrize(("kind", "when"), [("string", "PAID"), ("integer", 1)])
def test_a_protobuf_selector_is_read_as_the_contract_declares_it(registry, kind, when):
    source = 'syntax = "proto3"; enum Kind { LOST = 0; PAID = 1; } message Pay { Kind event_type = 1; }'
    contract = contract_text(f"eventType: {{type: {kind}}}", f"when: [{when}]", "select: {field: eventType}")
    prefix = registry.add(source, "PROTOBUF") + b"\0"
    broken = Reading(contract, schema_registry=registry.url).broken(prefix + b"\x08\1", prefix)
    assert broken == [[], ["eventType:unknown_model"]]
