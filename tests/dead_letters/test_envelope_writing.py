import base64
import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from covenant_stream.dead_letters.envelope import EnvelopeWriter, SourcePosition
from tests.support.contracts import contract_of
from tests.support.judging import judged

CONTRACT = contract_of("a: {type: string, required: true}, l: {type: array, items: {type: string}}")


def render(payload, contract=CONTRACT, omit_payload=False, **options):
    (verdict,) = judged(contract, payload).verdicts
    return EnvelopeWriter(contract, omit_payload).render(verdict, 7, 86_400_000, **options)


def original(envelope):
    return envelope["raw"].encode() if "raw" in envelope else base64.b64decode(envelope["raw_base64"])


def test_the_envelope_has_every_key():
    assert json.loads(render(b'{"a":1}', source=SourcePosition("raw", 2, 7, 5), dropped=["key"])) == {
        "envelope": 1,
        "contract_id": "test",
        "contract_version": "1.0.0",
        "contract_hash": hashlib.sha256(CONTRACT.text.encode()).hexdigest(),
        "model": "m",
        "owner": "team@example.com",
        "ts": "1970-01-02T00:00:00Z",
        "action": "blocked",
        "source": {"topic": "raw", "partition": 2, "offset": 7, "timestamp": 5},
        "dropped": ["key"],
        "row": 7,
        "violations": [
            {
                "model": "m",
                "field": "a",
                "rule": "type_mismatch",
                "row": 7,
                "value": "1",
                "message": 'row 7: field "a" value 1 is not a string',
            }
        ],
        "record": {"a": 1},
        "raw": '{"a":1}',
    }


def test_the_record_keeps_its_spelling_on_one_line():
    line = render(b'{\r\n"z": 1.50,\n"y": 1E2}\n')
    assert b'"record":{  "z": 1.50, "y": 1E2} ,' in line
    assert b"\n" not in line


@given(st.binary() | st.text().map(str.encode))
def test_any_bytes_are_recoverable(payload):
    line = render(payload)
    assert len(line.splitlines()) == 1
    assert original(json.loads(line)) == payload


@given(
    st.sampled_from([b"\xff", b"\x01", "é".encode(), b"x"]).map(lambda byte: byte * 3000)
    | st.just(b'{"l":[%b1]}' % (b"1," * 2000)),
    st.integers(450, 30_000),
)
def test_an_envelope_fits_any_limit_and_says_what_it_cut(payload, limit):
    line = render(payload, limit=limit)
    envelope = json.loads(line)
    assert len(line) <= limit
    assert payload.startswith(original(envelope))
    if original(envelope) != payload:
        assert (envelope["truncated"], envelope["size"]) == (True, len(payload))
        assert envelope["sha256"] == hashlib.sha256(payload).hexdigest()
    assert envelope["violations"] or limit < 700


def test_the_record_goes_before_anything_is_cut():
    payload = b'{"b":"%b"}' % (b"x" * 1000)
    envelope = json.loads(render(payload, limit=1600))
    assert original(envelope) == payload
    assert not {"record", "truncated"} & envelope.keys()


@pytest.mark.parametrize(
    ("options", "kept"), [({}, True), ({"logged": True}, False), ({"omit_payload": True}, False)]
)
def test_a_sensitive_payload_stays_only_where_replay_needs_it(options, kept):
    line = render(b'{"pin":"SECRET"}', contract_of("pin: {type: integer, sensitive: true}"), **options)
    assert (b"SECRET" in line) == kept
    assert json.loads(line)["sensitive"] == ["pin"]
