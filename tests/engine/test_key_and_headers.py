import json

import pytest

from covenant_stream import ContractError, Validator, check
from tests.support.cli import covenant
from tests.support.contracts import contract_of
from tests.support.judging import judged

FIELDS = "id: {type: integer}, country: {type: string}, pin: {type: string, sensitive: true}"
RULES = (
    "key: {type: string, required: true, same_as: id}, "
    "headers: {source: {type: string, required: true}, tries: {type: integer, max: 3}}"
)


def broken(contract, record, **beside):
    """The same for a mapping and for its text."""
    found = [
        [(each.field, each.rule) for each in Validator(contract).judge(form, **beside).violations]
        for form in (record, json.dumps(record))
    ]
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize(
    ("key", "headers", "expected"),
    [
        ("42", {"source": "a", "tries": "3"}, []),
        (b"42", [("source", b"\xff"), ("source", b"a"), ("other", b"\xff")], []),
        ("43", {"source": "a"}, [("<key>", "same_as")]),
        (None, None, [("<key>", "required_missing"), ("<headers>.source", "required_missing")]),
        (b"\xff", {"source": "a"}, [("<key>", "type_mismatch"), ("<key>", "same_as")]),
        (
            "42",
            {"source": None, "tries": "4"},
            [("<headers>.source", "null_not_allowed"), ("<headers>.tries", "max")],
        ),
    ],
)
def test_keys_and_headers_have_the_rules_of_a_field(key, headers, expected):
    assert broken(contract_of(FIELDS, RULES), {"id": 42}, key=key, headers=headers) == expected


def test_a_key_may_be_a_json_object():
    contract = contract_of(
        FIELDS, "key: {type: object, fields: {id: {type: integer, required: true, same_as: id}}}"
    )
    assert broken(contract, {"id": 1}, key=b'{"id": 1}') == []
    assert broken(contract, {"id": 1}, key={"id": 2}) == [("<key>.id", "same_as")]
    assert broken(contract, {"id": 1}, key=b"[" * 10**5) == [("<key>", "type_mismatch")]


def test_a_header_may_be_unique():
    validator = Validator(contract_of(FIELDS, "headers: {ce_id: {type: string, unique: true}}"))
    results = validator.judge_all([{}] * 3, headers=[{"ce_id": each} for each in "aba"])
    assert [[each.field for each in result.violations] for result in results] == [[], [], ["<headers>.ce_id"]]


def test_a_key_that_equals_a_sensitive_field_is_sensitive():
    contract = contract_of(FIELDS, "key: {type: string, max_length: 2, same_as: pin}")
    violations = Validator(contract).judge({"pin": "SECRET"}, key="SECRET").violations
    assert violations and "SECRET" not in repr(violations)


def test_a_blocked_tombstone_is_not_counted_as_one():
    outcome = judged(contract_of(FIELDS, "tombstones: block", "policy: {on_violation: warn}"), None, "{}")
    assert ([each.blocked for each in outcome.verdicts], outcome.tombstones) == ([True], 0)


def test_a_check_sees_the_key_and_headers_and_has_its_own_message_and_action():
    expr = "key != null && (headers['tenant'] == 'eu' || this.country != 'DE')"
    contract = contract_of(
        FIELDS, f'checks: [{{name: eu, expr: "{expr}", message: stay in the EU, on_violation: warn}}]'
    )
    assert broken(contract, {"country": "DE"}, key="k", headers={"tenant": "eu", "x": b"\xff"}) == []
    assert broken(contract, {"country": "DE"}, key=None, headers={"tenant": "eu"}) == [("eu", "check")]
    result = Validator(contract).judge({"country": "DE"}, key="k", headers={"tenant": "us"})
    assert (result.passed, result.violations[0].message) == (True, 'check "eu" failed: stay in the EU')


def test_now_is_the_records_arrival():
    contract = contract_of("at: {type: timestamp}", "checks: [{name: past, expr: 'this.at <= now'}]")
    outcome = judged(contract, *['{"at":"1970-01-01T00:00:01Z"}'] * 2, now_ms=9000, timestamps=[1000, 999])
    assert [each.index for each in outcome.verdicts] == [1]
    assert check([{"at": "2999-01-01T00:00:00Z"}], contract).notes == [
        'check "past" was not judged, as this input has no `now`'
    ]


def test_a_macros_own_key_is_not_the_records():
    contract = contract_of(
        "m: {type: map}", """checks: [{name: short, expr: "this.m.all(key, size(key) < 3)"}]"""
    )
    assert broken(contract, {"m": {"long": 1}}) == [("short", "check")]


def test_an_input_without_keys_says_once_that_their_rules_were_not_judged(tmp_path, caplog):
    contract = contract_of(FIELDS, RULES)
    (tmp_path / "c.yaml").write_text(contract.text)
    for command in (["gate"], ["check", "-"]):
        done = covenant(*command, "-c", tmp_path / "c.yaml", stdin=b'{"id":1}\n' * 30_000)
        said = [
            (done.out + done.err).count(f"rules on {what} were not judged") for what in ("keys", "headers")
        ]
        assert (done.returncode, said) == (0, [1, 1])
    assert all(Validator(contract).judge_all([{"id": 1}] * 3, batch_size=1))
    assert caplog.text.count("rules on keys were not judged") == 1


@pytest.mark.parametrize(
    ("fields", "model", "message"),
    [
        (FIELDS, "key: {type: string, same_as: idd}", 'did you mean "id"'),
        ("a: {type: string, same_as: a}", "", "is for a key"),
    ],
)
def test_same_as_must_name_a_field_from_a_key_or_header(fields, model, message):
    with pytest.raises(ContractError, match=message):
        contract_of(fields, model)
