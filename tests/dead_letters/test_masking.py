"""No sensitive value is shown or found, whichever contract wrote the letter and whichever is given."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covenant_stream.contract.loading import parse_contract
from covenant_stream.dead_letters.letter import Position, read_letter
from covenant_stream.dead_letters.listing import record_lines
from covenant_stream.dead_letters.masking import HIDDEN, Masker
from covenant_stream.dead_letters.selection import Selection
from tests.support.contracts import orders_contract_text
from tests.support.dead_letters import envelopes

SECRET = "s3cret"
FIELDS = """
    n: {type: integer, required: true, min: 0},
    extra: {type: any},
    customer: {type: object, fields: {email: {type: string, format: email, SENSITIVE}, city: {type: string}}},
    lines: {type: array, max_items: 1, items: {type: object, fields: {card: {type: integer, SENSITIVE}}}},
    vault: {type: map, values: {type: integer}, SENSITIVE},
    tags: {type: map, values: {type: object, fields: {pin: {type: integer, SENSITIVE}}}}
"""
MORE = "strict: true, checks: [{name: known, expr: \"{'a': true}[this.customer.email]\"}]"
GUARDED = orders_contract_text(FIELDS.replace("SENSITIVE", "sensitive: true"), model=MORE)
OPEN = orders_contract_text(FIELDS.replace("SENSITIVE", "sensitive: false"), model=MORE)
RESHAPED = orders_contract_text(
    "n: {type: integer}, customer: {type: map, values: {type: any}}, lines: {type: any}"
)
RENAMED = GUARDED.replace("id: orders", "id: purchases")
PAIRS = [
    (GUARDED, GUARDED),
    (GUARDED, None),
    (GUARDED, OPEN),
    (GUARDED, RESHAPED),
    (OPEN, GUARDED),
    (OPEN, RENAMED),
]


def shown_of(record, then, now):
    payload = record if isinstance(record, bytes) else json.dumps(record).encode()
    (line,) = envelopes(then, [payload])
    letter = read_letter(line, Position(None, 1))
    letter.key, letter.headers = SECRET.encode(), [("who", SECRET.encode())]
    return Masker([parse_contract(now)] if now else []).show(letter)


def leaks(shown):
    return SECRET.encode() in orjson.dumps([shown.as_json(), shown.labels]) or Selection(search=SECRET).takes(
        shown
    )


def test_only_the_sensitive_and_the_undeclared_are_hidden():
    record = {"n": -1, "extra": {"a": 1}, "customer": {"email": SECRET, "city": "Oslo"}, "other": SECRET}
    shown = shown_of(record, GUARDED, GUARDED)
    expected = record | {"customer": {"email": HIDDEN, "city": "Oslo"}, "other": HIDDEN}
    assert orjson.loads(orjson.dumps(shown.payload.record)) == expected
    assert Selection(search="OSLO").takes(shown)
    assert shown.complaints[0].value == "-1"


def test_without_the_contract_the_payload_is_hidden_whole():
    payload = shown_of({"n": -1}, GUARDED, None).payload
    assert (payload.record, payload.text) == (None, None)
    assert "-c" in payload.note


def test_a_contract_with_nothing_sensitive_hides_nothing():
    assert leaks(shown_of({"customer": {"email": SECRET}}, OPEN, OPEN))


@pytest.mark.parametrize(("then", "now"), PAIRS, ids=range(len(PAIRS)))
def test_no_place_for_a_secret_leaks(then, now):
    records = [
        {"customer": {"email": SECRET}},
        {"customer": {"email": {"deep": [SECRET]}}},
        {"customer": SECRET},
        {"customer": [{"email": SECRET}]},
        {"customer": {"city": {"email": SECRET}}},
        {"lines": [{"card": SECRET}, {"card": SECRET}]},
        {"lines": [SECRET]},
        {"lines": {"card": SECRET}},
        {"vault": {SECRET: SECRET}},
        {"tags": {"a.b[0]": {"pin": SECRET}}},
        {"emial": SECRET},
        {"n": {"email": SECRET}},
        [SECRET],
        SECRET,
        b'{"customer": {"email": "%b"' % SECRET.encode(),
        b"\xff" + SECRET.encode(),
    ]
    assert [record for record in records if leaks(shown_of(record, then, now))] == []


_SECRETS = st.recursive(
    st.just(SECRET),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["email", "card", "x"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=60)
@given(
    st.dictionaries(st.sampled_from(["customer", "lines", "vault", "other"]), _SECRETS),
    st.sampled_from(PAIRS),
)
def test_no_shape_of_record_leaks(record, pair):
    assert not leaks(shown_of(record, *pair))


def test_labels_drop_indexes_and_map_keys():
    record = {"n": 1, "lines": [{"card": "x"}], "tags": {"a.b": {"pin": "x"}}}
    assert shown_of(record, OPEN, OPEN).labels == ["lines[].card", "tags.*.pin", "known"]


def test_the_offending_lines_are_marked_and_numbers_keep_their_spelling():
    shown = shown_of(b'{"extra": 1.50, "lines": [{"card": 1}, {"card": "x"}]}', OPEN, None)
    lines = record_lines(shown, shown.payload.record)
    assert [(line.key + line.value, line.rules) for line in lines if line.rules] == [
        ('"lines": [', ["max_items"]),
        ('"card": "x"', ["type_mismatch"]),
        ('"n": (missing)', ["required_missing"]),
    ]
    assert lines[1].value == "1.50,"


@pytest.mark.parametrize("versions", [(GUARDED, OPEN), (OPEN, GUARDED)], ids=["first", "last"])
def test_what_any_given_version_calls_sensitive_is_hidden(versions):
    (line,) = envelopes(OPEN, [json.dumps({"n": -1, "customer": {"email": SECRET}}).encode()])
    assert not leaks(Masker(map(parse_contract, versions)).show(read_letter(line, Position(None, 1))))
