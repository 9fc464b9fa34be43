import pytest

from covenant_stream.contract.findings import ContractError
from covenant_stream.contract.loading import lint_contract, parse_contract
from covenant_stream.contract.model import InlineConsumer, Sla
from tests.support.dialects import errors, load, violations

PARCELS = """\
dataset: logistics.eu.parcels
version: 2
owner: logistics@example.com
table_format: iceberg
freshness_slo: PT1H
late_data_window: PT6H
fields:
  - name: stage
    type: string
    steward: depots@example.com
    semantics: Where the parcel is.
    enum:
      closed: true
      values: [packed, sent]
  - name: grams
    type: long
    unit: g
    min: 0
  - {name: scanned_at, type: timestamptz}
  - {name: fee, type: "decimal(5, 2)"}
  - name: stops
    type: list
    items: {type: struct, fields: [{name: depot, type: string, required: true, enum: [a, b]}]}
consumers:
  - name: router
    tier: 1
    depends_on: [stage, grams]
    branching_on: [stage]
"""
TIMED = PARCELS + "event_time: scanned_at\n"


def test_every_term_arrives():
    contract = load(TIMED)
    model = contract.model("parcels")
    stage, grams = model.fields["stage"], model.fields["grams"]
    assert (contract.id, contract.version) == ("logistics.eu.parcels", "2.0.0")
    assert (stage.closed, stage.steward, stage.semantics) == (
        True,
        "depots@example.com",
        "Where the parcel is.",
    )
    assert (grams.type, grams.unit) == ("integer", "g")
    assert model.sla == Sla(3_600_000, 21_600_000)
    assert contract.consumers == (
        InlineConsumer("router", tier=1, fields=("stage", "grams"), branching_on=("stage",)),
    )
    assert contract.lines["models.parcels.fields.grams.min"] == 18


def test_records_are_judged():
    good = {"stage": "sent", "grams": 5, "fee": 1.25, "stops": [{"depot": "a"}]}
    bad = {"stage": "lost", "grams": -1, "fee": 1.255, "stops": [{}]}
    assert violations(load(TIMED), [good, bad]) == [
        [],
        [("stage", "allowed"), ("grams", "min"), ("fee", "scale"), ("stops[0].depot", "required_missing")],
    ]


def test_an_sla_without_an_event_time_is_refused_unless_allowed():
    with pytest.raises(ContractError, match=r"parcels.yaml:5: error: freshness_slo: cannot be enforced"):
        parse_contract(PARCELS, "parcels.yaml")
    assert [(term.path, term.term) for term in load(PARCELS, allow_unenforced=True).unenforced] == [
        ("freshness_slo", '"PT1H"'),
        ("late_data_window", '"PT6H"'),
    ]


@pytest.mark.parametrize(
    ("old", "new", "path", "line"),
    [
        ("min: 0", "min: low", "fields[1].min", 18),
        ("min: 0", "mni: 0", "fields[1].mni", 18),
        ("[packed, sent]", "[packed, 3]", "fields[0].enum.values", 14),
        ("type: long", "type: huge", "fields[1].type", 16),
        ("name: grams", "name: stage", "fields[1].name", 15),
        ("tier: 1", "tier: 9", "consumers[0].tier", 26),
        ("version: 2", "version: two", "version", 2),
        ("PT1H", "soon", "freshness_slo", 5),
    ],
)
def test_findings_point_at_the_source(old, new, path, line):
    assert [(finding.path, finding.line) for finding in errors(TIMED.replace(old, new))] == [(path, line)]


def test_a_file_in_no_dialect_is_read_as_ours():
    _, findings = lint_contract("id: a\nversion: 1.0.0\nmodels: {m: {fields: {f: {type: any}}}}", "a.yaml")
    assert '"covenant" is missing' in [finding.message for finding in findings]


def test_a_classification_that_restricts_makes_a_field_sensitive():
    fields = "[{name: a, type: string, classification: pii}, {name: b, type: string, classification: public}]"
    assert load(f"{{dataset: d, version: 1, fields: {fields}}}").model().sensitive == ["a"]
