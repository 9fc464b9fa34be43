"""Diff, manifests, narrowing and coverage where a contract has `select`, unions, keys and headers."""

import pytest

from covenant_stream.evolution.manifests import check_manifest
from covenant_stream.evolution.narrowing import narrow_contract, unread_notes
from covenant_stream.evolution.review import bump_shortfall, review
from tests.support.contracts import unowned_contract
from tests.support.evolution import manifest, manifest_text, topic, topic_text

READERS = [
    manifest("fields: [a]", name="whole"),
    manifest("fields: [a], branching_on: [type]", name="router"),
    manifest("model: m", name="of_m"),
]
UNION = """u: {type: any, select: k, one_of: [
  {type: object, when: x, fields: {p: {type: date, required: true}}}%s]}"""


def severities(old, new, manifests=READERS):
    return {each.consumer.id: each.severity for each in review(old, new, manifests).impacted}


def test_a_new_type_reaches_the_whole_topics_readers_and_breaks_who_branches_on_it():
    assert severities(topic("m: x"), topic("m: x, n: y")) == {"whole": "risky", "router": "breaking"}


def test_a_removed_or_renamed_type_breaks_its_own_consumers():
    both = topic("m: x, n: y")
    assert severities(both, topic("m: x")) == {"whole": "breaking", "router": "breaking"}
    assert severities(both, topic("m: z, n: y"))["of_m"] == "breaking"


def test_a_key_reaches_every_reader_and_a_header_those_who_name_it():
    readers = [manifest("fields: [a]"), manifest("fields: ['<headers>.h']", name="tracer")]
    old = unowned_contract(model="key: {type: uuid, required: true}, headers: {h: {type: uuid}}")
    unkeyed = unowned_contract(model="key: {type: uuid}, headers: {h: {type: uuid}}")
    assert severities(old, unkeyed, readers) == {"reader": "breaking", "tracer": "breaking"}
    headless = unowned_contract(model="key: {type: uuid, required: true}")
    assert severities(old, headless, readers) == {"tracer": "breaking"}
    assert check_manifest(readers[1], old) == check_manifest(READERS[1], topic("m: x")) == []


def test_a_new_tag_breaks_who_branches_on_it_or_reads_what_every_entry_had():
    readers = [
        manifest(f"{key}: [u.{path}]", name=key + path)
        for key, path in (("fields", "k"), ("branching_on", "k"), ("fields", "p"))
    ]
    found = severities(
        unowned_contract(UNION % ""), unowned_contract(UNION % ", {type: object, when: y}"), readers
    )
    assert found == {"fieldsk": "risky", "branching_onk": "breaking", "fieldsp": "breaking"}


def test_a_sunset_needs_no_bump():
    assert bump_shortfall(unowned_contract(), unowned_contract(top="sunset: 2027-06-30")) is None


@pytest.mark.parametrize(
    ("use", "record", "code"),
    [
        ("model: m", '"x","a":"ok"', 0),
        ("model: m", '"x"', 1),
        ("model: m", '"y"', 0),
        ("model: m", '"z"', 0),
        ("fields: [a]", '"y"', 1),
        ("fields: [a]", '"z"', 1),
    ],
)
def test_a_consumer_is_held_only_to_the_types_that_it_reads(cli, write, use, record, code):
    files = write("r.ndjson", f'{{"type":{record}}}\n'), "-c", write("c.yaml", topic_text("m: x, n: y"))
    assert cli("check", *files, "--as-consumer", write("m.yaml", manifest_text(use))).code == code


def test_the_types_that_a_consumer_does_not_read_are_named():
    [note] = unread_notes(topic("m: x, n: y"), READERS[2])
    assert 'model "n" were not judged' in note


def test_narrowing_keeps_a_unions_tag_and_only_the_key_and_headers_that_are_read():
    whole = unowned_contract(
        "a: {type: string}, " + UNION % "", "key: {type: string, same_as: a}, headers: {h: {type: uuid}}"
    )
    model = narrow_contract(whole, manifest("fields: [u.p]")).model()
    assert (list(model.fields["u"].one_of[0].fields), model.key, model.headers) == (["p", "k"], None, {})
    model = narrow_contract(whole, manifest("fields: [<key>]")).model()
    assert (list(model.fields), model.key.same_as) == (["a"], "a")


def test_coverage_names_the_model_of_each_gap(cli, write):
    write("all/c.yaml", topic_text("m: x, n: y"))
    write("all/r.yaml", manifest_text("fields: [a], branching_on: [type]"))
    out = cli("coverage", "all").out
    assert "c n a: no steward" in out and "not in the contract" not in out


def test_a_trial_names_the_model_and_what_it_did_not_judge(cli, write):
    old = write("old.yaml", topic_text("m: x, n: y", fields="a: {type: string}"))
    new = write(
        "new.yaml", topic_text("m: x", "pass").replace("    when:", "    key: {type: uuid}\n    when:")
    )
    arguments = "diff", old, new, "--against", write("r.ndjson", '{"type":"x"}\n{"type":"y"}\n')
    against = cli(*arguments, "--format", "json").json["against"]
    [cause] = against["newly_blocked"]["per_rule"]
    assert (against["model"], cause["model"], cause["rule"]) == ("*", "m", "required_missing")
    for output_format in ("human", "markdown", "github"):
        out = cli(*arguments, "--format", output_format).out
        assert "rules on keys were not judged" in out and "select no model of the new version" in out
