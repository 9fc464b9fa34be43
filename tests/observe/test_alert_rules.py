"""The generated rules, run by promtool on made-up series with one sample a minute."""

import json

import pytest
import yaml

from tests.support.alertmanager import amtool
from tests.support.cli import ROOT, covenant
from tests.support.prometheus import promtool
from tests.support.promises import contract_text

TERMS = """quality: [{field: email, min_completeness: 0.9}, {min_rows: 10}, {max_rows: 500}]
    sla: {freshness: 10m, max_silence: 10m}"""
READERS = """escalation: oncall@example.com
consumers:
  - {id: triage, owner: ai@example.com, tier: 1, fields: [state]}
  - {id: mailer, owner: crm@example.com, tier: 3, fields: [email]}"""
ROUTE = {"contract": "sales", "model": "sales", "topic": "raw"}


def generate(folder, text, *flags):
    (folder / "contract.yaml").write_text(text)
    done = covenant("alerts", folder / "contract.yaml", *flags)
    assert done.returncode == 0, done.err
    path = folder / ("routing.yml" if "--routing" in flags else "rules.yml")
    path.write_bytes(done.stdout)
    return path


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("rules"), contract_text(model=TERMS, top=READERS))


def series(name, values, **labels):
    written = ", ".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
    return {"series": f"covenant_{name}{{{written}}}", "values": values}


def life(values, start, stop):
    """`values(minute)` for a worker that is scraped from one minute to another."""
    return " ".join([*["_"] * start, *(str(values(minute)) for minute in range(start, stop + 1)), "stale"])


def worker(run, term, start, stop, deliveries=(), reads_until=999, metric="last_delivery"):
    """A worker that starts just before its first scrape. `deliveries` are minutes."""

    def last(now):
        return 60 * max((minute for minute in deliveries if minute <= now), default=0)

    labels = ROUTE | {"instance": run}
    watched = labels | {"run": run, "term": term}
    return [
        series("watched_since_timestamp_seconds", life(lambda _: 60 * start - 1, start, stop), **watched),
        series(
            "watched_until_timestamp_seconds",
            life(lambda now: 60 * min(now, reads_until), start, stop),
            **watched,
        ),
        series(f"{metric}_timestamp_seconds", life(last, start, stop), **labels),
    ]


def counting(run, start, stop, matched, unmatched, test="present"):
    """`matched` and `unmatched` give the rows of each minute."""
    labels = ROUTE | {
        "instance": run,
        "run": run,
        "test": test,
        "field": "email" if test == "present" else "",
    }
    return worker(run, "quality", start, stop) + [
        series(
            "quality_rows_total",
            life(lambda now, rows=rows: sum(map(rows, range(start, now + 1))), start, stop),
            **labels,
            matched=answer,
        )
        for answer, rows in (("true", matched), ("false", unmatched))
    ]


def run_promtool(rules, inputs, **checks):
    test = {"rule_files": [str(rules)], "tests": [{"interval": "1m", "input_series": inputs, **checks}]}
    path = rules.with_name("test.yml")
    path.write_text(yaml.safe_dump(test))
    promtool("test", "rules", path)


def assert_fires(rules, inputs, selector, minutes):
    """It fires in exactly these of the first 60 minutes."""
    expr = f'count(ALERTS{{alertstate="firing", {selector}}}) or vector(0)'
    run_promtool(
        rules,
        inputs,
        promql_expr_test=[
            {
                "expr": expr,
                "eval_time": f"{now}m",
                "exp_samples": [{"labels": "{}", "value": int(now in minutes)}],
            }
            for now in range(60)
        ],
    )


AGES = {
    "nothing since the start": ([("a", 1, 60)], range(11, 60)),
    "a gap, and its end": ([("a", 1, 60, [5, 30, 38, 46, 54])], range(16, 30)),
    "one worker is idle": ([("a", 1, 60), ("b", 1, 60, range(1, 60))], ()),
    "the busy worker goes": ([("a", 1, 60), ("b", 1, 20, range(1, 21))], range(31, 60)),
    "restarts do not reset it": (
        [(f"r{start}", start, start + 3) for start in range(1, 60, 5)],
        range(11, 60),
    ),
    "a restart after a delivery": ([("a", 1, 8, [5]), ("b", 9, 60)], range(16, 60)),
    "no worker is left to tell": ([("a", 1, 8, [5]), ("b", 1, 12)], ()),
    "the route is paused": ([("a", 1, 60, [5], 6)], ()),
}


@pytest.mark.parametrize("case", AGES)
@pytest.mark.parametrize(
    ("alert", "term", "metric"),
    [("CovenantSilent", "max_silence", "last_delivery"), ("CovenantStale", "freshness", "newest_event")],
)
def test_silence_and_staleness(rules, case, alert, term, metric):
    workers, minutes = AGES[case]
    inputs = [each for run, *rest in workers for each in worker(run, term, *rest, metric=metric)]
    assert_fires(rules, inputs, f'alertname="{alert}", escalation=""', minutes)


def test_a_breach_that_lasts_is_escalated(rules):
    assert_fires(rules, worker("a", "max_silence", 1, 60), 'escalation="oncall@example.com"', range(41, 60))


def steady(rows):
    return lambda _: rows


def once(minute, rows):
    return lambda now: rows * (now == minute)


COMPLETENESS = {
    "exactly met": ([("a", 1, 60, steady(9), steady(1))], ()),
    "workers add up": ([("a", 1, 60, steady(0), steady(1)), ("b", 1, 60, steady(9), steady(0))], ()),
    "a drop": ([("a", 1, 60, steady(9), once(20, 6))], range(20, 25)),
    "before the first scrape": ([("a", 7, 60, steady(0), once(7, 1))], range(7, 12)),
    "by a worker that then goes": (
        [("a", 1, 20, steady(0), once(20, 6)), ("b", 1, 60, steady(9), steady(0))],
        range(20, 25),
    ),
    "no rows": ([("a", 1, 60, steady(0), steady(0))], ()),
}


@pytest.mark.parametrize("case", COMPLETENESS)
def test_completeness(rules, case):
    workers, minutes = COMPLETENESS[case]
    inputs = [each for arguments in workers for each in counting(*arguments)]
    assert_fires(rules, inputs, 'clause="min_completeness 0.9 of email"', minutes)


@pytest.mark.parametrize(
    ("workers", "clause", "minutes"),
    [
        ([("a", 1, 60, steady(2))], "min_rows 10", ()),
        ([("a", 1, 60, steady(1))], "min_rows 10", range(6, 60)),
        ([("a", 1, 20, steady(2)), ("b", 21, 60, steady(2))], "min_rows 10", ()),
        ([("a", 1, 20, steady(10))], "min_rows 10", ()),
        ([("a", 1, 20, steady(100)), ("b", 21, 60, steady(100))], "max_rows 500", ()),
        ([("a", 1, 60, once(9, 501))], "max_rows 500", range(9, 14)),
    ],
)
def test_row_counts_are_exact(rules, workers, clause, minutes):
    inputs = [each for *rest, rows in workers for each in counting(*rest, steady(0), rows, "violating")]
    assert_fires(rules, inputs, f'clause="{clause}", escalation=""', minutes)


def violation(field, **route):
    labels = ROUTE | route | {"field": field, "rule": "allowed"}
    return labels, series("last_violation_timestamp_seconds", life(lambda _: 590, 10, 60), **labels)


def test_the_very_first_violation_fires_once_and_is_not_escalated(rules):
    assert_fires(rules, [violation("state")[1]], 'alertname="CovenantViolation"', range(10, 15))


def expected_violation(labels, owner, at_risk):
    clause = f"allowed of {labels['field']}"
    summary = f"{labels['contract']} on raw: records have broken {clause} in the last 5m"
    return {
        "exp_labels": labels | {"clause": clause, "owner": owner, "severity": "warning"},
        "exp_annotations": {"summary": summary, "consumers_at_risk": at_risk},
    }


def test_an_alert_names_the_clause_and_the_readers_of_its_field(rules):
    triage, mailer = "triage (tier 1, ai@example.com)", "mailer (tier 3, crm@example.com)"
    readers = {"state": triage, "email": mailer, "id": "none declared", "<undeclared>": f"{triage}; {mailer}"}
    found = {field: violation(field) for field in readers}
    alerts = [expected_violation(found[field][0], "sales@example.com", readers[field]) for field in readers]
    check = {"eval_time": "10m", "alertname": "CovenantViolation", "exp_alerts": alerts}
    run_promtool(rules, [each for _, each in found.values()], alert_rule_test=[check])


@pytest.mark.parametrize(
    ("lives", "minutes"),
    [
        ([("1.0.0", 1, 20), ("1.0.0", 22, 60)], ()),
        ([("1.0.0", 1, 20), ("1.1.0", 18, 60)], range(18, 60)),
    ],
    ids=["a restart", "a rolling change"],
)
def test_consumers_hear_of_a_new_version_only(rules, lives, minutes):
    name = "contract_live_since_timestamp_seconds"
    inputs = [
        series(
            name,
            life(steady(60 * start), start, stop),
            contract="sales",
            version=version,
            instance=str(start),
        )
        for version, start, stop in lives
    ]
    assert_fires(rules, inputs, 'alertname="CovenantNewVersion", owner="ai@example.com"', minutes)


def test_an_open_breaker_fires(rules):
    inputs = [series("breaker_open", "0x4 1x4 0x60", contract="sales", topic="raw")]
    assert_fires(rules, inputs, 'owner="sales@example.com"', range(5, 10))


def test_an_open_breaker_fires_once_with_its_rules(rules):
    route = {"contract": "sales", "topic": "raw"}
    held = series("breaker_rules", "_x5 1x4 stale", rules="min on amount", **route)
    inputs = [series("breaker_open", "0x4 1x4 0x60", **route), held]
    assert_fires(rules, inputs, 'owner="sales@example.com", rules="min on amount"', range(5, 10))
    assert_fires(rules, inputs, 'owner="sales@example.com", rules=""', [])


def test_a_route_that_is_set_aside_tells_its_owner(rules):
    inputs = [series("route_state", "_x5 1x4 stale", contract="sales", topic="raw", state="set_aside")]
    assert_fires(rules, inputs, 'alertname="CovenantRouteSetAside", owner="sales@example.com"', range(5, 10))


def test_a_contracts_text_stays_text(tmp_path):
    odd = '{{{ .Value }}", a="\\ é: #{'
    field = {"type": "string"}
    model = {
        "fields": {odd: field, "plain": field},
        "quality": [{"field": odd, "value": odd, "max_share": 0.5}],
    }
    contract = {"covenant": 1, "id": odd, "version": "1.0.0", "owner": odd, "models": {odd: model}}
    contract["consumers"] = [{"id": odd, "owner": odd, "fields": [odd]}]
    rules = generate(tmp_path, json.dumps(contract))
    promtool("check", "rules", "--lint-fatal", rules)
    labels, inputs = violation(odd, contract=odd, model=odd)
    alert = expected_violation(labels, odd, f"{odd} ({odd})")
    check = {"eval_time": "10m", "alertname": "CovenantViolation", "exp_alerts": [alert]}
    run_promtool(rules, [inputs], alert_rule_test=[check])
    routing = generate(tmp_path, json.dumps(contract), "--routing")
    assert receiver(routing, owner=odd) == odd


def receiver(routing, **labels):
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())
    return amtool("config", "routes", "test", f"--config.file={routing}", *pairs).strip()


def test_alerts_are_routed_to_whom_they_name(tmp_path):
    routing = generate(
        tmp_path, contract_text(top=READERS), "--routing", "--webhook", "http://127.0.0.1:5001/"
    )
    amtool("check-config", routing)
    assert receiver(routing, owner="sales@example.com") == "sales@example.com"
    assert (
        receiver(routing, owner="sales@example.com", escalation="oncall@example.com") == "oncall@example.com"
    )
    assert receiver(routing, owner="ai@example.com") == "ai@example.com"
    assert receiver(routing, contract="other") == "unowned"


def test_the_example_contracts_make_valid_rules_that_name_their_manifests(tmp_path):
    done = covenant("alerts", ROOT / "contracts")
    (tmp_path / "rules.yml").write_bytes(done.stdout)
    promtool("check", "rules", "--lint-fatal", tmp_path / "rules.yml")
    assert "finance_rollup (tier" in done.out
