import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro.utils
import pytest

from covenant_stream.contract.loading import load_contract
from tests.support.dialects import errors, load, passing, violations
from tests.support.registry_records import Reading, Writers, avro_record

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
STATE = {"type": "enum", "name": "State", "symbols": ["OPEN", "PAID"]}
TYPES = [
    # The type, a value to write, and a JSON value that is not of the type.
    ("int", -(2**31), 2**31),
    ("long", 2**63 - 1, 2**63),
    ("float", 0.1, "1"),
    ("boolean", True, 1),
    ("bytes", b"\xff\0", "not base64"),
    ({"type": "fixed", "name": "Hash", "size": 4}, b"abcd", "YWJjZGU="),
    (STATE, "PAID", "LOST"),
    (PRICE, Decimal("-99.99"), 100),
    (PRICE, Decimal("0.07"), 0.001),
    ({"type": "string", "logicalType": "uuid"}, uuid.UUID(int=7), "seven"),
    ({"type": "string", "logicalType": "date"}, "not a date", 1),
    ({"type": "int", "logicalType": "date"}, date(2024, 2, 29), "2023-02-29"),
    ({"type": "long", "logicalType": "time-micros"}, time(1, 2, 3, 4), "25:00:00"),
    ({"type": "long", "logicalType": "local-timestamp-millis"}, NOW.replace(tzinfo=None), 5),
    ({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}, 5, "noon"),
    ({"type": "array", "items": ["null", "int"]}, [None, 1], ["1"]),
    ({"type": "map", "values": "string"}, {"a": "b"}, {"a": None}),
    (["null", "string", "int"], None, True),
    (["int", "double"], 1.5, "1"),
    (["null", avro_record("A", a=["null", "int"]), avro_record("B", b="int")], {"a": None}, {"b": None}),
    ("null", None, 0),
]


def judged(registry, schema, records):
    writers = Writers(registry.url)
    written = [writers.avro(schema, record) for record in records]
    return Reading(json.dumps(schema), schema_registry=registry.url).broken(*written)


@pytest.mark.parametrize("recurs", [False, True])
def test_what_the_serializer_writes_passes_and_other_values_do_not(registry, recurs):
    """Below a recursion, `json_schema` must say what our own rules say above it."""
    schema = avro_record("shop.Row", **{f"f{at}": kind for at, (kind, _, _) in enumerate(TYPES)})
    schema["fields"].append({"name": "next", "type": ["null", "Row"], "default": None})
    row = {f"f{at}": value for at, (_, value, _) in enumerate(TYPES)}
    written = Writers(registry.url).avro(schema, row | {"next": row} if recurs else row)
    reading = Reading(json.dumps(schema), schema_registry=registry.url)
    assert reading.broken(written) == [[]]
    good = json.loads(json.dumps(reading.value(written), default=float))
    rows = [good, *(good | {f"f{at}": bad} for at, (_, _, bad) in enumerate(TYPES))]
    records = [good | {"next": each} for each in rows] if recurs else rows
    assert passing(load(json.dumps(schema)), records) == [True] + [False] * len(TYPES)


def test_a_field_is_required_unless_it_has_a_default():
    schema = avro_record("shop.Row", id="int", note=["null", "string"], size="int")
    schema["fields"][2] |= {"default": 0, "confluent:tags": ["PII"]}
    contract = load(json.dumps(schema))
    assert (contract.id, list(contract.models)) == ("shop.Row", ["Row"])
    assert contract.model().fields["size"].sensitive
    assert violations(contract, [{"id": 1, "note": None, "more": 1}, {}]) == [
        [],
        [("id", "required_missing"), ("note", "required_missing")],
    ]


def test_a_union_of_records_selects_by_name(registry):
    union = [avro_record("a.Paid", n="int"), avro_record("b.Paid", n="string"), avro_record("a.Ping")]
    assert list(load(json.dumps(union)).models) == ["a.Paid", "b.Paid", "Ping"]
    assert judged(registry, union, [("a.Paid", {"n": 1}), ("b.Paid", {"n": "x"}), ("a.Ping", {})]) == [[]] * 3
    other = Writers(registry.url).avro(avro_record("a.Paid", n="string"), {"n": "x"})
    assert Reading(json.dumps(union), schema_registry=registry.url).broken(other) == [["n:type_mismatch"]]


def test_a_type_may_be_in_another_file(tmp_path):
    (tmp_path / "State.avsc").write_text(json.dumps(STATE | {"namespace": "shop"}))
    (tmp_path / "row.avsc").write_text(json.dumps(avro_record("shop.Row", state="State")))
    assert passing(load_contract(tmp_path / "row.avsc"), [{"state": "OPEN"}, {"state": "X"}]) == [True, False]


def doubling(levels):
    inner = avro_record("T0", n="int")
    for level in range(1, levels):
        inner = avro_record(f"T{level}", a=inner, b=f"T{level - 1}")
    return inner


@pytest.mark.parametrize(
    ("schema", "path", "words"),
    [
        (avro_record("R", a="Gone"), "fields[0].type", "Gone.avsc"),
        (avro_record("R", a=[]), "fields[0].type", "a union needs"),
        (avro_record("R", a={"type": "array"}), "fields[0].type", '"items" is missing'),
        (avro_record("R", a=avro_record("R", b="int")), "fields[0].type.name", "defined twice"),
        (avro_record("R", a="int") | {"confluent:rules": [{"expr": "x"}]}, "confluent:rules", "not run"),
        ([avro_record("R", a="int"), "string"], "", "must be a record"),
        (doubling(19), "fields[0]", "over 20000 fields"),
    ],
)
def test_a_refusal_names_its_place(schema, path, words):
    (error,) = errors(json.dumps(schema))
    assert error.path.startswith(path)
    assert words in error.message


def test_the_corpus_loads_and_passes_what_is_written_under_it(corpus, registry):
    paths = sorted((corpus / "schemas" / "avro").glob("*.avsc"))
    assert len(paths) == 10
    for path in paths:
        assert not load(path.read_text()).unenforced
        schema = json.loads(path.read_text())
        records = [within_precision(each) for each in fastavro.utils.generate_many(schema, 5)]
        assert judged(registry, schema, records) == [[]] * 5, path.name


def within_precision(value):
    """fastavro makes up a decimal as any bytes at all."""
    if isinstance(value, dict):
        return {key: within_precision(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(within_precision, value))
    return value[:1] if isinstance(value, bytes) else value


def test_a_decimal_is_judged_alike_inside_a_record_that_recurs():
    price = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
    fields = [{"name": "p", "type": price}, {"name": "next", "type": ["null", "N"], "default": None}]
    contract = load(json.dumps({"type": "record", "name": "N", "fields": fields}))
    prices, right = (1.5, "1.50", "-99.990", "1.505", "100", 100, "x"), [True] * 3 + [False] * 4
    assert passing(contract, [{"p": each} for each in prices]) == right
    assert passing(contract, [{"p": 1, "next": {"p": each}} for each in prices]) == right
