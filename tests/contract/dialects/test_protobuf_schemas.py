import pytest
from google.protobuf import descriptor_pb2, json_format

from covenant_stream.contract.findings import ContractError
from covenant_stream.contract.loading import convert_contract, load_contract, parse_contract
from covenant_stream.contract.writing import write_document
from tests.support.dialects import passing
from tests.support.registry_records import Reading, Writers, message_class

SOURCES = {
    "shop/buyer.proto": 'syntax = "proto2"; package shop; message Buyer { required string email = 1; }',
    "shop/sale.proto": """syntax = "proto3"; package shop;
        import "shop/buyer.proto"; import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto"; import "google/protobuf/struct.proto";
        import "google/protobuf/duration.proto";
        message Ping {}
        message Sale {
          enum State { STATE_UNSPECIFIED = 0; PAID = 1; }
          uint64 count = 1; State state = 2; bytes hash = 3; Buyer buyer = 4; repeated sint32 sizes = 5;
          map<int32, string> names = 6; oneof way { string card = 7; string iban = 8; }
          google.protobuf.Timestamp at = 9; google.protobuf.StringValue note = 10;
          google.protobuf.Struct more = 11; google.protobuf.Duration took = 12; repeated Sale parts = 13;
        }""",
}
FULL = {
    "count": 2**64 - 1,
    "state": "PAID",
    "hash": "/wA=",
    "buyer": {"email": ""},
    "sizes": [-1],
    "names": {"-1": "a"},
    "card": "",
    "at": "2026-03-01T12:00:00.5Z",
    "note": "n",
    "more": {"a": None},
    "took": "1.5s",
}
BAD = [
    {"count": -1},
    {"state": "LOST"},
    {"buyer": {}},
    {"names": {"x": ""}},
    {"card": "", "iban": ""},
    {"at": "x"},
]


def test_what_the_serializer_writes_passes_and_other_values_do_not(registry, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / ".git").mkdir()
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)
    contract, document = convert_contract(SOURCES["shop/sale.proto"], str(tmp_path / "shop/sale.proto"))
    sale, writers = message_class(SOURCES, "shop.Sale"), Writers(registry.url)
    records = [{}, FULL, {"parts": [{}, FULL]}]
    written = [writers.protobuf(json_format.ParseDict(each, sale())) for each in records]
    assert Reading(write_document(document), schema_registry=registry.url).broken(*written) == [[]] * 3
    assert not any(passing(contract, [*BAD, *({"parts": [each]} for each in BAD)], model="Sale"))

    files = (sale.DESCRIPTOR.file, sale.DESCRIPTOR.file.dependencies[0])
    described = [descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in files]
    path = tmp_path / "sale.binpb"
    path.write_bytes(descriptor_pb2.FileDescriptorSet(file=described).SerializeToString())
    assert load_contract(path) == contract
    path.write_bytes(descriptor_pb2.FileDescriptorSet(file=described[:1]).SerializeToString())
    with pytest.raises(ContractError, match=r"lacks shop/buyer\.proto"):
        load_contract(path)


def test_rules_in_options_are_refused_by_name():
    rules = """syntax = "proto2"; package buf.validate; import "google/protobuf/descriptor.proto";
        message Rules { optional bool required = 25; }
        extend google.protobuf.FieldOptions { optional Rules field = 1159; }"""
    text = """syntax = "proto3"; import "buf/validate/validate.proto"; import "confluent/meta.proto";
        message Row {
          string id = 1 [(buf.validate.field).required = true];
          string email = 2 [(confluent.field_meta) = {tags: "PII", rules: {name: "short"}}];
        }"""
    read = {"buf/validate/validate.proto": rules}.get
    contract = parse_contract(text, "row.proto", read=read, allow_unenforced=True)
    assert [term.path for term in contract.unenforced] == [
        "Row.id.(buf.validate)",
        "Row.email.(confluent.rules)",
    ]
    assert contract.model().fields["email"].sensitive


def test_a_fault_has_the_name_and_line_of_its_file():
    with pytest.raises(ContractError, match=r"\(row\.proto:2:"):
        parse_contract('syntax = "proto3";\nmessage {', "row.proto")


def test_a_maps_integer_keys_keep_their_range():
    contract = parse_contract('syntax = "proto3"; message M {map<int32, string> m = 1;}', "m.proto")
    keys = (-(2**31), 2**31 - 1, 2**31, "x")
    assert passing(contract, [{"m": {str(key): "a"}} for key in keys]) == [True, True, False, False]


def test_a_message_added_after_the_first_keeps_the_id():
    one = 'syntax = "proto3"; package shop; message Order {string id = 1;}'
    ids = [parse_contract(text, "order.proto").id for text in (one, one + " message Item {}")]
    assert ids == ["shop.Order", "shop.Order"]
