from pathlib import Path

import pytest

from covenant_stream.engine.judge import Judge
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.manifests import Use, check_manifest, load_manifest, parse_manifest
from covenant_stream.evolution.narrowing import narrow_contract
from tests.support.cli import ROOT
from tests.support.contracts import unowned_contract, unowned_text
from tests.support.evolution import manifest, manifest_text
from tests.support.judging import judge_lines

FIELDS = """
  a: {type: integer, required: true}, b: {type: integer, required: true, deprecated: use a},
  who: {type: object, fields: {name: {type: string}, ssn: {type: string, sensitive: true}}},
  lines: {type: array, items: {type: object, fields: {sku: {type: string}, qty: {type: integer}}}},
  t: {type: timestamp}"""


def test_format_1_still_opens():
    loaded = load_manifest(Path(__file__).parent / "fixtures/manifest-1.yaml")
    assert (loaded.id, loaded.owner, loaded.tier) == ("refund_agent", "payments@example.com", 1)
    assert loaded.consumes == (
        Use("orders", "orders", ("order_id", "lines[].sku"), ("currency",), "1.2.0", "2.0.0"),
        Use("shipments"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected keys and values"),
        (manifest_text().replace("consumer: 1", "consumer: 2"), "reads format 1, not 2"),
        (manifest_text("feilds: [a]"), ':5: consumes.0..feilds: unknown key "feilds"; did you mean "fields"'),
        (manifest_text(top="tier: 6"), "must be at most 5"),
        (manifest_text("acknowledged: 2"), "not a semantic version"),
        (manifest_text(name="' '"), "is blank"),
        ("consumer: 1\nid: x\nconsumes: []", "at least one contract"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(text, message):
    with pytest.raises(CovenantError, match=message):
        parse_manifest(text)


@pytest.mark.parametrize(
    ("version", "use", "levels"),
    [
        ("1.2.0", "fields: [a, who.name, lines.sku], verified: 1.2.0", ""),
        ("1.2.0", "model: x", "error"),
        ("1.2.0", "fields: [who.age]", "error"),
        ("1.2.0", "fields: [a], branching_on: [x]", "error"),
        ("1.2.0", "fields: [a, a]", "warning"),
        ("1.2.0", "fields: [b]", "warning"),
        ("1.2.0", "", "warning"),
        ("2.0.0", "fields: [a], verified: 1.9.0", "error"),
        ("0.2.0", "fields: [a], verified: 0.1.0", "error"),
        ("0.2.1", "fields: [a], verified: 0.2.0", "warning"),
        ("1.3.0", "fields: [a], verified: 1.2.0", "warning"),
        ("1.3.0", "fields: [a], verified: 2.0.0", "warning"),
    ],
)
def test_staleness(version, use, levels):
    assert [
        each.level for each in check_manifest(manifest(use), unowned_contract(FIELDS, version=version))
    ] == levels.split()


def violations(narrowed, line):
    outcome, _ = judge_lines(Judge(narrowed), line + b"\n", 0, 0)
    return [violation for verdict in outcome.verdicts for violation in verdict.violations]


def test_a_narrowed_contract_judges_only_what_is_read():
    narrowed = narrow_contract(
        unowned_contract(FIELDS, "strict: true"), manifest("fields: [a, 'lines[].sku']")
    )
    found = violations(narrowed, b'{"a":"x","extra":1,"who":5,"lines":[{"sku":1,"qty":"x","extra":1}]}')
    assert [each.field for each in found] == ["a", "lines[0].sku"]


def test_a_narrowed_contract_still_hides_what_it_does_not_read():
    narrowed = narrow_contract(unowned_contract(FIELDS), manifest("fields: [who.name]"))
    found = violations(narrowed, b'{"who":[{"ssn":"SECRET"}]}\n["SECRET"]')
    assert len(found) == 2
    assert "SECRET" not in repr(found)


def test_a_term_over_several_fields_stays_if_all_are_read():
    terms = """unique_together: [[a, b]], checks: [{name: x, expr: this.a < this.b}], event_time: t,
      sla: {freshness: 1h}, quality: [{field: b, min_completeness: 1}]"""
    for use, kept in (("fields: [a]", False), ("fields: [a, b, t]", True), ("", True)):
        model = narrow_contract(unowned_contract(FIELDS, terms), manifest(use)).model()
        assert set(
            map(bool, (model.unique_together, model.checks, model.quality, model.sla.freshness_ms))
        ) == {kept}


def test_a_stale_or_unrelated_manifest_narrows_nothing():
    with pytest.raises(CovenantError, match='stale manifest: the contract has no field "x"'):
        narrow_contract(unowned_contract(), manifest("fields: [x]"))
    with pytest.raises(CovenantError, match="does not consume"):
        narrow_contract(unowned_contract(), manifest(of="other"))


def test_consumer_check(cli, write):
    write("c.yaml", unowned_text())
    write("readers/other.yaml", manifest_text(name="other", of="d"))
    assert cli("consumer-check", "readers", "-c", "c.yaml").code == 2
    write("readers/team/fine.yml", manifest_text("fields: [a]"))
    assert cli("consumer-check", "readers", "-c", "c.yaml").code == 0
    done = cli(
        "consumer-check",
        "readers",
        write("stale.yaml", manifest_text("fields: [x]")),
        "-c",
        "c.yaml",
        "--format",
        "json",
    )
    assert (done.code, done.json["contract"], done.json["version"]) == (1, "c", "1.0.0")
    assert [(each["consumes_contract"], len(each["findings"])) for each in done.json["results"]] == [
        (False, 0),
        (True, 0),
        (True, 1),
    ]


@pytest.mark.parametrize("name", ["orders", "shipments"])
def test_the_example_manifests_hold(cli, name):
    assert (
        cli("consumer-check", ROOT / "contracts/consumers", "-c", ROOT / f"contracts/{name}.yaml").code == 0
    )


def test_coverage_counts_each_field_once_in_a_tier(cli, write):
    fields = (
        "a: {type: string, steward: x}, b: {type: string}, o: {type: map, steward: x, values: {type: date}}"
    )
    write("all/c.yaml", unowned_text(fields, top="consumers: [{id: whole, verified: 1.0.0}]"))
    write("all/one.yaml", manifest_text("fields: [a, b, o.*, gone], verified: 1.0.0", "tier: 1", "one"))
    write("all/two.yaml", manifest_text("fields: [a], verified: 1.0.0", "tier: 1", "two"))
    write("more/stale.yaml", manifest_text("fields: [a], verified: 0.1.0", "tier: 2", "stale"))
    tiers = cli("coverage", "all", "--consumers", "more", "--format", "json").json["tiers"]
    assert [(each["tier"], each["covered"], each["fields"]) for each in tiers] == [
        (1, 2, 4),
        (2, 0, 1),
        (None, 2, 3),
    ]
    assert tiers[1]["gaps"][0]["unpinned"] == ["stale"]
    codes = {"50": 0, "50.1": 1, "1=51": 1, "2=100": 0, "101": 2, "6=5": 2}
    assert {floor: cli("coverage", "all", "--fail-under", floor).code for floor in codes} == codes
    assert "c b: no steward" in cli("coverage", "all").out
    assert cli("coverage", write("alone.yaml", unowned_text())).code == 2
