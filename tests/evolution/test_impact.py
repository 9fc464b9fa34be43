import pytest

from covenant_stream.evolution.consumers import readers_of
from covenant_stream.evolution.review import review
from tests.support.contracts import unowned_contract
from tests.support.evolution import manifest

NESTED = """
  customer: {type: object, fields: {email: {type: string}, age: {type: integer}}},
  customer.id: {type: uuid},
  lines: {type: array, items: {type: object, fields: {sku: {type: string, allowed: [x]}}}},
  labels: {type: map, values: {type: date}}"""


def severities(old, new, *manifests):
    return {each.consumer.id: each.severity for each in review(old, new, manifests).impacted}


@pytest.mark.parametrize(
    ("before", "after", "hit", "spared"),
    [
        (
            "email: {type: string",
            "email: {type: date",
            ["customer", "customer.email"],
            ["customer.age", "customer.id"],
        ),
        (
            "customer: {",
            "customer: {nullable: true, ",
            ["customer.email", "customer.gone"],
            ["customer.id", "lines"],
        ),
        ("uuid", "string", ["customer.id"], ["customer"]),
        ("sku: {", "sku: {nullable: true, ", ["lines", "lines[]", "lines.sku", "lines[].sku"], ["labels"]),
        ("date", "time", ["labels", "labels.*", "labels.region"], ["label"]),
    ],
)
def test_a_parent_or_a_child_of_a_declared_path_counts(before, after, hit, spared):
    readers = [manifest(f"fields: ['{path}']", name=f"'{path}'") for path in hit + spared]
    found = severities(
        unowned_contract(NESTED),
        unowned_contract(NESTED.replace(before, after)),
        *readers,
        manifest(name="all"),
    )
    assert found == dict.fromkeys([*hit, "all"], "breaking")


def test_producers_changes_and_the_version_hit_no_one():
    assert (
        severities(unowned_contract(), unowned_contract("a: {type: string, required: true}"), manifest())
        == {}
    )


def test_a_model_change_hits_its_readers_and_a_policy_change_everyone():
    readers = manifest("model: m, fields: [a]", name="ours"), manifest("model: other", name="theirs")
    assert severities(unowned_contract(model="sla: {max_silence: 1h}"), unowned_contract(), *readers) == {
        "ours": "risky"
    }
    lenient = unowned_contract(top="policy: {on_violation: warn}")
    assert severities(unowned_contract(), lenient, *readers) == {"ours": "breaking", "theirs": "risky"}


@pytest.mark.parametrize("widened", ["allowed: [x, y]", "min_length: 1"])
def test_a_new_value_breaks_only_who_branches_on_it(widened):
    old, new = (
        unowned_contract(NESTED),
        unowned_contract(NESTED.replace("allowed: [x]", widened), version="1.1.0"),
    )
    branching = manifest("fields: [labels], branching_on: [lines.sku]", name="agent")
    assert severities(old, new, branching, manifest()) == {"agent": "breaking", "reader": "risky"}
    assert not review(old, new, [manifest()]).fails("breaking")
    assert [each.message for each in review(old, new, [branching]).required] == ["bump the version to 2.0.0"]


GUARDED = "consumers: [{id: reader, owner: ai@example.com, tier: 1, fields: [a], branching_on: [a]}]"


@pytest.mark.parametrize(
    "consumers",
    [
        "",
        GUARDED.replace("tier: 1", "tier: 5"),
        GUARDED.replace(", branching_on: [a]", ""),
        GUARDED.replace("[a]", "[b]").replace("ai@", "producer@"),
        GUARDED.replace("tier: 1", "tier: 1, verified: 2.0.0"),
    ],
)
def test_a_change_cannot_approve_itself(consumers):
    old = unowned_contract("a: {type: string, allowed: [x]}, b: {type: date}", top=GUARDED)
    new = unowned_contract(
        "a: {type: string, allowed: [x, y]}, b: {type: date}", top=consumers, version="2.0.0"
    )
    [needed] = review(old, new, [manifest(top="tier: 4")]).required
    assert (needed.kind, needed.consumer.owner) == ("acknowledgement", "ai@example.com")
    assert not review(old, new, [manifest("acknowledged: 2.0.0")]).fails("unapproved")


@pytest.mark.parametrize(
    ("tier", "acknowledged", "passes"),
    [
        (1, ["2.0.0"], True),
        (1, ["null"], False),
        (1, ["1.0.0"], False),
        (1, ["99.0.0"], False),
        (1, ["2.0.0", "null"], False),
        (2, ["null"], True),
    ],
)
def test_only_tier_1_must_acknowledge_and_only_this_version(tier, acknowledged, passes):
    manifests = [manifest(f"acknowledged: {version}", f"tier: {tier}") for version in acknowledged]
    result = review(unowned_contract(), unowned_contract("a: {type: date}", version="2.0.0"), manifests)
    assert result.fails("unapproved") != passes
    assert [consumer.id for consumer in result.to_notify] == ["reader"]


def test_a_new_id_or_a_removal_breaks_the_old_consumers():
    critical = [manifest(top="tier: 1")]
    assert review(unowned_contract(), unowned_contract(name="d", version="2.0.0"), critical).fails(
        "unapproved"
    )
    assert [each.kind for each in review(unowned_contract(), None, critical).required] == ["release"]
    assert not review(unowned_contract(), None, []).fails("unapproved")


@pytest.mark.parametrize(
    ("edit", "failing"),
    [
        ("", ""),
        (", deprecated: true", "any"),
        (", unique: true", "any risky"),
        (", required: true", "any risky breaking"),
        (", nullable: true", "any risky breaking breaking-with-consumers"),
    ],
)
def test_each_gate(edit, failing):
    result = review(
        unowned_contract(), unowned_contract(f"a: {{type: string{edit}}}", version="2.0.0"), [manifest()]
    )
    gates = ("any", "risky", "breaking", "breaking-with-consumers", "unapproved", "never")
    assert [gate for gate in gates if result.fails(gate)] == failing.split()


def test_the_readers_of_a_field_come_with_tier_1_first():
    inline = unowned_contract(
        NESTED, top="consumers: [{id: z, tier: 1, owner: z@example.com, fields: [lines]}]"
    )
    manifests = [
        manifest("fields: [customer]", "tier: 3", "b"),
        manifest(name="a"),
        manifest(name="x", of="other"),
    ]

    def readers(field):
        return [(each.id, each.tier, each.owner) for each in readers_of(inline, "m", field, manifests)]

    assert readers("lines[].sku") == [("z", 1, "z@example.com"), ("a", None, None)]
    assert [each[0] for each in readers("customer.email")] == ["b", "a"]
    assert (
        [each[0] for each in readers(None)]
        == [each[0] for each in readers("<undeclared>")]
        == ["z", "b", "a"]
    )
