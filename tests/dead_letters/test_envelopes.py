"""Reading envelopes: the committed version 1, the Rust Covenant's, and whatever else is in a file."""

import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from covenant_stream.dead_letters.envelope import SourcePosition
from covenant_stream.dead_letters.file_reader import FileTail, file_letters
from covenant_stream.dead_letters.letter import Complaint, Letter, Position, Stray, read_letter
from covenant_stream.dead_letters.masking import Masker
from covenant_stream.dead_letters.replay_filter import payload_of
from covenant_stream.errors import CovenantError
from tests.support.dead_letters import FIXTURE, NOW_MS, envelopes, order, orders_text, write_lines

RUST = (
    b'{"contract_id":"orders","contract_version":"1.2.0","model":"orders","row":3,'
    b'"ts":"2026-03-01T09:30:00.123456789+00:00","record":%b,'
    b'"violations":[{"model":"orders","field":"currency","rule":"allowed","row":3,"message":"row 3: no"}]}'
)


def read(path):
    return [letter for batch in file_letters(path) for letter in batch]


def test_version_1_opens():
    whole, warned, binary, truncated, omitted, dropped, sensitive = read(FIXTURE)
    assert (whole.contract_id, whole.contract_version, whole.model) == ("orders", "1.0.0", "orders")
    assert (whole.owner, whole.time_ms, whole.row, whole.warned) == (
        "orders-team@example.com",
        NOW_MS,
        0,
        False,
    )
    message = 'field "currency" value "JPY" not in allowed set [EUR]'
    assert whole.complaints == [Complaint("currency", "allowed", message, "JPY")]
    assert payload_of(whole) == b'{"currency": "JPY",\n "price": 1.50}'
    assert warned.warned
    assert payload_of(binary) == b"\xff\xfe"
    original = b'{"currency":"JPY","pad":"%b"}' % (b"x" * 900)
    assert (truncated.size, truncated.sha256) == (len(original), hashlib.sha256(original).hexdigest())
    assert truncated.raw and original.startswith(truncated.raw)
    for letter, reason in ((truncated, "truncated"), (omitted, "no payload")):
        with pytest.raises(ValueError, match=reason):
            payload_of(letter)
    assert (dropped.source, dropped.dropped) == (
        SourcePosition("orders.raw", 2, 5, NOW_MS - 500),
        ("headers", "key"),
    )
    assert (sensitive.sensitive, sensitive.source.timestamp) == (("email",), None)


def test_todays_envelope_has_the_keys_of_version_1():
    (today,) = envelopes(orders_text("EUR"), [order(1)])
    assert json.loads(today).keys() >= json.loads(FIXTURE.read_text().splitlines()[0]).keys()


def test_a_rust_envelope_gives_its_record_digit_for_digit():
    record = b'{"currency":"JPY","price":0.10000000000000000001,"id":18446744073709551616}'
    letter = read_letter(RUST % record, Position(None, 1))
    assert (payload_of(letter), letter.warned, letter.time_ms) == (record, False, NOW_MS + 123)


def test_text_in_a_rust_envelope_does_not_turn_into_a_record():
    assert payload_of(read_letter(RUST % b'"{}"', Position(None, 1))) == b'"{}"'


def test_torn_and_foreign_lines_are_strays_on_their_lines(tmp_path):
    (good,) = envelopes(orders_text("EUR"), [order(1)])
    newer = good.replace(b'"envelope":1', b'"envelope":2')
    lines = [b"\xef\xbb\xbf" + good + b"\r", good[:40], b"", b"[1]", b"\xff", newer, b"[" * 100_000, good]
    path = write_lines(tmp_path / "dead", lines)
    path.write_bytes(path.read_bytes()[:-1])
    found = read(path)
    assert [each.position.number for each in found if isinstance(each, Letter)] == [1, 8]
    strays = {each.position.number: each.reason for each in found if isinstance(each, Stray)}
    assert strays.keys() == {2, 4, 5, 6, 7}
    assert "version 1" in strays[6]


def test_a_compressed_file_is_named(tmp_path):
    with pytest.raises(CovenantError, match="gzip -dc"):
        read(write_lines(tmp_path / "dead.gz", [b"\x1f\x8b\x08"]))


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["rule", "field", "x"]), inner)
    ),
    max_leaves=4,
)
_FULL = [json.loads(line) for line in FIXTURE.read_text().splitlines()]


@given(st.sampled_from(_FULL), st.sampled_from(sorted(set().union(*_FULL))), _JSON)
def test_an_envelope_with_any_key_spoiled_is_a_stray_or_can_be_shown(envelope, key, value):
    letter = read_letter(json.dumps(envelope | {key: value}).encode(), Position(None, 1))
    assert isinstance(letter, Stray) or Masker().show(letter).as_json()["at"] == "1"


def test_a_tail_waits_for_a_whole_line_and_follows_rotation(tmp_path):
    lines = envelopes(orders_text("EUR"), [order(number) for number in range(5)])
    path = write_lines(tmp_path / "dead", lines[:3])
    tail = FileTail(path, backlog_bytes=len(lines[2]) + 10)

    def news():
        return [(each.row, each.position.number) for batch in iter(tail.read, None) for each in batch]

    assert news() == [(2, 3)]
    with path.open("ab", buffering=0) as file:
        file.write(lines[3][:50])
        assert news() == []
        file.write(lines[3][50:] + b"\n")
    path.rename(tmp_path / "dead.1")
    write_lines(path, lines[4:])
    assert news() == [(3, 4), (4, 1)]
    tail.close()
