"""A doubt about a pull request is never a plain pass."""

import json

import pytest

from covenant_stream.contract.loading import parse_contract
from covenant_stream.evolution.review import review
from tests.support.contracts import unowned_contract, unowned_text
from tests.support.evolution import manifest, manifest_text

AWARE = ("unapproved", "breaking-with-consumers")
BOTH_FIELDS = "id: {type: string}, amount: {type: integer, required: true}"


@pytest.mark.parametrize(
    ("use", "of", "likely"),
    [
        ("fields: [amuont]", "sales", "amount"),
        ("model: mm", "sales", "m"),
        *(("fields: [amount]", written, "sales") for written in ("Sales", "sale", "slaes")),
    ],
)
def test_a_manifest_that_does_not_hold_is_never_unaffected(cli, write, use, of, likely):
    write("old/c.yaml", unowned_text(BOTH_FIELDS, name="sales"))
    write("new/c.yaml", unowned_text("id: {type: string}", name="sales", version="2.0.0"))
    write("new/billing.yaml", manifest_text(use, "tier: 1", "billing", of))
    for sides in (["old", "new"], ["old/c.yaml", "new/c.yaml", "--consumers", "new"]):
        for gate in AWARE:
            done = cli("diff", *sides, "--fail-on", gate)
            assert (done.code, f'did you mean "{likely}"' in done.out, "unaffected" in done.out) == (
                1,
                True,
                False,
            )
    assert cli("consumer-check", "new", "-c", "old/c.yaml").code == 1
    for output_format in ("human", "markdown", "github"):
        done = cli(
            "diff", "old", "old", "--consumers", "new", "--fail-on", AWARE[0], "--format", output_format
        )
        assert (done.code, "new/billing.yaml" in done.out) == (1, True)


def test_another_contract_or_a_field_of_either_version_is_no_doubt():
    old, new = (unowned_contract(f"{name}: {{type: date}}", name="sales_v1") for name in "ab")
    readers = [manifest("fields: [a, b]", of="sales_v1"), manifest(of="sales_v2"), manifest(of="sale_v1")]
    assert review(old, new, readers, [unowned_contract(name="sale_v1")]).in_doubt == set()
    inline = unowned_contract(top="consumers: [{id: r, fields: [typo]}]")
    assert review(inline, inline).in_doubt == review(inline, unowned_contract()).in_doubt == {"r"}
    assert not review(inline, unowned_contract(top="consumers: [{id: r, fields: [a]}]")).in_doubt


OPTIONAL = "id: {type: string}, amount: {type: integer}"
HAS = "checks: [{name: there, expr: has(this.amount)%s}]"
WARN = "policy: {on_violation: warn}"


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ([BOTH_FIELDS], [OPTIONAL], {"amount"}),
        ([BOTH_FIELDS], [BOTH_FIELDS, "", WARN], {"amount", "id"}),
        ([BOTH_FIELDS], [BOTH_FIELDS.replace("true", "true, on_violation: block"), "", WARN], {"id"}),
        ([BOTH_FIELDS], [BOTH_FIELDS.replace("true", "true, on_violation: warn")], {"amount"}),
        ([OPTIONAL, HAS % ""], [OPTIONAL], {"amount"}),
        ([OPTIONAL, HAS % ""], [OPTIONAL, HAS % " || true"], {"amount"}),
        ([OPTIONAL, HAS % ""], [OPTIONAL, HAS % ", on_violation: warn"], {"amount"}),
        ([OPTIONAL, HAS % ""], [OPTIONAL, HAS.replace("there", "renamed") % ""], set()),
        ([BOTH_FIELDS, HAS % ""], [BOTH_FIELDS], set()),
        ([OPTIONAL, HAS % ", on_violation: warn"], [OPTIONAL], set()),
    ],
)
def test_a_field_that_may_now_be_absent_breaks_its_readers(old, new, broken):
    readers = [manifest(f"fields: [{name}]", "tier: 1", name) for name in ("id", "amount")]
    result = review(unowned_contract(*old), unowned_contract(*new, version="1.1.0"), readers)
    assert {each.consumer.id for each in result.impacted if each.severity == "breaking"} == broken
    assert {result.fails(gate) for gate in (*AWARE, "breaking")} == {bool(broken)}


def keyed(columns, version):
    properties = [
        {"name": name, "logicalType": "string", "required": True, "primaryKey": name in columns}
        for name in "ab"
    ]
    head = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": "c", "version": version}
    return parse_contract(json.dumps(head | {"schema": [{"name": "t", "properties": properties}]}))


@pytest.mark.parametrize(("old", "new", "breaks"), [("a", "b", True), ("a", "ab", True), ("", "a", False)])
def test_a_primary_key_that_moves_or_gains_a_column_is_breaking(old, new, breaks):
    assert review(keyed(old, "1.0.0"), keyed(new, "2.0.0")).fails("breaking") == breaks


def test_a_schema_with_no_version_needs_no_bump_and_cannot_be_acknowledged_for_good():
    def schema(kind, more=""):
        return parse_contract(f"{{title: c, {more} properties: {{a: {{type: {kind}}}}}}}")

    assert not review(schema("integer"), schema("number")).fails("breaking")
    assert review(schema("integer", "version: 0.0.0,"), schema("number", "version: 0.0.0,")).fails("breaking")
    agreed = [manifest("acknowledged: 0.0.0", "tier: 1")]
    assert review(schema("integer"), schema("string"), agreed).fails("unapproved")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("diff all all --model m", "--model has no effect without --against"),
        ("diff all all -X a=b", "-X has no effect without --against"),
        ("diff all/c.yaml all/c.yaml --against r.ndjson --sample 5", "--sample has no effect on a file"),
        ("contracts all --brokers localhost:1", "--brokers has no effect without --topics"),
        ("coverage all --fail-under 1=100", "no effect on tier 1"),
        ("coverage all", 'consumes "other", which is not among these contracts'),
        ("diff all alone", 'consumer "reader" of "c" was not considered'),
        ("diff alone alone --consumers alone", "there is no manifest in alone"),
    ],
)
def test_what_had_no_effect_is_said(cli, write, arguments, said):
    for folder in ("all", "alone"):
        write(f"{folder}/c.yaml", unowned_text())
    write("all/r.yaml", manifest_text())
    write("all/o.yaml", manifest_text(name="o", of="other"))
    write("r.ndjson", "{}\n")
    done = cli(*arguments.split())
    assert (done.code, said in done.err) == (0, True), done.err
