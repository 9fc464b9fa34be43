"""Two published walk-throughs, rebuilt from their facts."""

from tests.support.cli import ROOT
from tests.support.evolution import manifest_text

READERS = {
    "finance_daily_rollup": "order_id, customer_email, currency",
    "looker_revenue": "amount_cents, currency",
    "ml_churn_features": "order_id, amount_cents",
    "ops_alerting": "created_at",
}
ORDER_EVENTS = """
dataset: analytics.orders.order_events
version: %d
owner: orders@example.com
table_format: iceberg
freshness_slo: PT1H
late_data_window: PT6H
fields:
  - name: order_state
    type: string
    steward: orders@example.com
    semantics: How far the order has come.
    enum: {closed: true, values: [created, paid, shipped, cancelled%s]}
  - {name: amount_minor_units, type: long, unit: minor_units, min: 0}
consumers:
  - name: support-triage-agent
    owner: ai-platform@example.com
    tier: 1
    depends_on: [order_state, amount_minor_units]
    branching_on: [order_state]
  - {name: revenue_dashboard, tier: 3, depends_on: [amount_minor_units]}
"""


def test_a_dropped_email_breaks_finance(cli, write):
    old = ROOT / "contracts/orders.yaml"
    text = old.read_text().replace("1.2.0", "1.2.1").replace("min: 0", "min: 100").replace("GBP", "GBP, JPY")
    text = text.replace(
        "customer_email: {type: string, format: email, nullable", "region: {type: string, required"
    )
    for name, fields in READERS.items():
        write(
            f"readers/{name}.yaml",
            manifest_text(f"fields: [{fields}]", "owner: x@example.com", name, "orders"),
        )
    arguments = ("diff", old, write("new.yaml", text), "--consumers", "readers")

    done = cli(*arguments, "--format", "json")
    assert done.code == 1
    assert [(each["severity"], each["impact"], each["path"]) for each in done.json["changes"]] == [
        ("risky", "producers", "models.orders.fields.amount_cents"),
        ("risky", "consumers", "models.orders.fields.currency"),
        ("breaking", "consumers", "models.orders.fields.customer_email"),
        ("breaking", "producers", "models.orders.fields.region"),
        ("breaking", "both", "version"),
    ]
    assert done.json["consumer_impact"] == {
        "contract": "orders",
        "manifests": 4,
        "consumers_of_contract": 4,
        "impacted": [
            {
                "consumer": name,
                "owner": "x@example.com",
                "severity": severity,
                "fields": fields,
                "changes": [f"models.orders.fields.{field}" for field in fields],
            }
            for name, severity, fields in [
                ("finance_daily_rollup", "breaking", ["currency", "customer_email"]),
                ("looker_revenue", "risky", ["currency"]),
            ]
        ],
        "unaffected": ["ml_churn_features", "ops_alerting"],
    }

    done = cli(*arguments, "--fail-on", "breaking-with-consumers")
    assert done.code == 1
    assert done.out.startswith("contract diff: v1.2.0 -> v1.2.1 (5 changes)\n")
    assert "[risky   ] (producers) models.orders.fields.amount_cents: min tightened 0 -> 100" in done.out
    assert "impacted consumers (4 manifests, 4 consume orders):" in done.out
    assert "unaffected: ml_churn_features, ops_alerting" in done.out


def test_a_new_state_needs_version_3_and_the_agents_word(cli, write):
    def diff(version, *more):
        new = write("new.yaml", ORDER_EVENTS % (version, ", pending_review"))
        return cli("diff", write("old.yaml", ORDER_EVENTS % (2, "")), new, "--format", "json", *more)

    done = diff(2)
    assert done.code == 1
    assert done.json["changes"][0]["severity"] == "breaking"
    assert "pending_review" in done.json["changes"][0]["message"]
    [hit] = done.json["consumer_impact"]["impacted"]
    assert (hit["consumer"], hit["tier"], hit["severity"]) == ("support-triage-agent", 1, "breaking")
    assert done.json["consumer_impact"]["unaffected"] == ["revenue_dashboard"]
    bump, consent = done.json["required_before_merge"]
    assert (bump["message"], consent["owner"]) == ("bump the version to 3.0.0", "ai-platform@example.com")

    assert diff(3, "--fail-on", "unapproved").code == 1
    agreed = manifest_text(
        "acknowledged: 3.0.0", name="support-triage-agent", of="analytics.orders.order_events"
    )
    approved = ("--fail-on", "unapproved", "--consumers", write("agent.yaml", agreed))
    assert (diff(2, *approved).code, diff(3, *approved).code) == (1, 0)
