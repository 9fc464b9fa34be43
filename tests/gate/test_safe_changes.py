import json
import signal

import pytest

from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.gate.breaker import Breaker
from covenant_stream.gate.signals import Signals
from covenant_stream.observe.metrics import Metrics
from covenant_stream.observe.stats import StatsFile, Totals
from tests.support.cli import covenant
from tests.support.judging import judge_lines
from tests.support.promises import batch, contract_text, lines, replace_file, sales
from tests.support.tools import wait_for


def admitted(breaker, judged, blocked):
    try:
        breaker.admit(judged, blocked)
    except UnavailableError:
        return False
    return True


def test_the_breaker_needs_a_sample_but_no_more_than_it_must():
    breaker = Breaker(0.29, 100, None, [])
    assert [admitted(breaker, 1, 1) for _ in range(30)] == [True] * 29 + [False]


def test_a_long_clean_past_does_not_hide_a_bad_present():
    breaker = Breaker(0.5, 100, None, [])
    assert admitted(breaker, 1_000_000, 0)
    assert admitted(breaker, 100, 50)
    assert not admitted(breaker, 100, 51)


def test_a_time_limit_lets_one_batch_through():
    now = [0.0]
    breaker = Breaker(0.5, 100, 60_000, [], lambda: now[0])
    assert not admitted(breaker, 500, 500)
    now[0] = 59
    breaker.tick()
    assert breaker.hold
    now[0] = 60
    breaker.tick()
    assert not breaker.hold
    assert [admitted(breaker, 500, 500) for _ in range(2)] == [True, False]


def test_a_signal_lets_the_bad_stretch_through_and_then_it_is_armed_again(monkeypatch):
    breaker = Breaker(0.5, 100, None, [])
    monkeypatch.setattr(Signals, "resumes", Signals.resumes + 1)
    breaker.tick()
    assert not admitted(breaker, 500, 500), "a signal from before the trip counts for nothing"
    breaker.tick()
    assert breaker.hold
    monkeypatch.setattr(Signals, "resumes", Signals.resumes + 1)
    breaker.tick()
    stretch = [(500, 500), (1, 0), (500, 500), (500, 0), (500, 500)]
    assert [admitted(breaker, *each) for each in stretch] == [True, True, True, True, False]


@pytest.mark.parametrize("earlier", [0, 10], ids=["first in its cycle", "later in its cycle"])
def test_the_batch_that_trips_is_not_counted_and_claims_no_keys(open_gate, earlier):
    totals = Totals()
    gate = open_gate(contract_text(unique=True), [totals], breaker_limit=0.5, breaker_sample=10)
    if earlier:
        gate.judge(batch(sales(range(100, 110))))
    held = batch([*sales(range(5)), *sales(range(5, 20), "sent")], earlier)
    with pytest.raises(UnavailableError, match="15 of the last 20"):
        gate.judge(held)
    gate.commit()
    assert (totals.records, gate.window.keys) == (earlier, earlier)
    gate.reload(contract_text(unique=True))
    assert gate.hold, "reading the same contract again mends nothing"
    with pytest.raises(UnavailableError, match="breaker is open"):
        gate.judge(batch(sales([1]), earlier))
    gate.reload(contract_text("1.1.0", "new, sent", unique=True))
    assert not gate.hold
    assert gate.judge(held).verdicts == []


def test_a_flood_of_duplicates_trips_it_too(open_gate):
    gate = open_gate(contract_text(unique=True), breaker_limit=0.5, breaker_sample=10)
    gate.judge(batch(sales(range(20))))
    assert len(gate.judge(batch(sales(range(20)), 20)).verdicts) == 20
    assert gate.hold
    gate.commit()
    assert gate.window.keys == 20


def test_warned_records_do_not_trip_it(open_gate):
    gate = open_gate(contract_text(top="policy: {on_violation: warn}"), breaker_limit=0)
    assert len(gate.judge(batch(sales(range(500), "lost"))).verdicts) == 500
    assert not gate.hold


@pytest.mark.parametrize("remedy", ["contract", "signal", "time"])
def test_a_pipe_pauses_without_pouring_and_loses_nothing(tmp_path, start_pipe, remedy):
    contract, dead, stats, trail = (tmp_path / name for name in ("c.yaml", "dead", "stats", "trail"))
    contract.write_text(contract_text())
    flags = [
        "--dlq",
        dead,
        "--stats",
        stats,
        "--trail",
        trail,
        "--breaker-limit",
        "0.5",
        "--breaker-sample",
        10,
    ]
    pipe = start_pipe("-c", contract, *flags, *(["--breaker-pause", "200ms"] if remedy == "time" else []))
    records = lines(sales(range(100), "sent"))
    pipe.stdin.write(records)
    pipe.stdin.close()
    if remedy != "time":
        wait_for(
            lambda: stats.exists() and json.loads(stats.read_text()).get("breaker", {}).get("open"), "a trip"
        )
        assert dead.read_bytes() == b""
    if remedy == "contract":
        replace_file(contract, contract_text("1.1.0", "new, sent"))
    elif remedy == "signal":
        pipe.send_signal(signal.SIGUSR1)
    assert pipe.wait(60) == (0 if remedy == "contract" else 1)
    assert (tmp_path / "out").read_bytes() == (records if remedy == "contract" else b"")
    assert len(dead.read_bytes().splitlines()) == (0 if remedy == "contract" else 100)
    assert json.loads(stats.read_text())["breaker"] == {"open": False, "trips": 1}
    entries = [json.loads(line) for line in trail.read_text().splitlines()]
    assert [each.get("cause") for each in entries if each["event"].startswith("breaker")] == [None, remedy]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--breaker-limit", "50"], "not a share"),
        (["--breaker-limit", "nan"], "not a share"),
        (["--breaker-pause", "5m"], "need --breaker-limit"),
        (["--trail-topic", "log"], "use --trail FILE"),
        (["--trail", "/dev/full"], "cannot write the trail"),
        (["--trail", "c.yaml"], "is a contract file"),
        (["--shadow", "missing.yaml"], "missing.yaml"),
    ],
)
def test_a_setting_that_cannot_work_stops_the_gate_before_any_record(tmp_path, flags, message):
    (tmp_path / "c.yaml").write_text(contract_text())
    done = covenant("gate", "-c", tmp_path / "c.yaml", *flags, stdin=lines(sales([1])), cwd=tmp_path)
    assert (done.returncode, done.out) == (2, "")
    assert message in done.err


def test_the_trail_is_never_mixed_into_the_output(tmp_path, start_pipe):
    (tmp_path / "c.yaml").write_text(contract_text())
    assert start_pipe("-c", tmp_path / "c.yaml", "--trail", tmp_path / "out").wait(60) == 2
    assert (tmp_path / "out").read_bytes() == b""


def test_a_shadow_is_counted_and_changes_nothing(open_gate, tmp_path):
    candidate = tmp_path / "candidate.yaml"
    candidate.write_text(contract_text("2.0.0", "new, sent", unique=True))
    metrics, stats = Metrics(), tmp_path / "stats.json"
    gate = open_gate(
        contract_text(unique=True), [metrics.observer("raw"), StatsFile(stats)], shadow=candidate
    )
    payloads = [*sales([1, 2, 3, 1]), *sales([4, 5], "paid"), *sales([6], "sent"), None]
    gate.judge(batch(payloads))
    gate.abort()
    assert [verdict.index for verdict in gate.judge(batch(payloads)).verdicts] == [3, 6]
    gate.commit()
    gate.close()
    route = {"contract": "sales", "model": "sales", "topic": "raw"}
    value = metrics.registry.get_sample_value
    assert [
        value("covenant_shadow_records_total", route | {"live": live, "candidate": verdict})
        for live in ("passed", "blocked")
        for verdict in ("passed", "blocked")
    ] == [3, 2, 1, 1]
    assert value("covenant_shadow_violations_total", route | {"field": "state", "rule": "allowed"}) == 2
    assert json.loads(stats.read_text())["shadow"] == {
        "contract": "sales",
        "version": "2.0.0",
        "records": 7,
        "blocked": 3,
        "newly_blocked": 2,
        "newly_passed": 1,
    }


def test_a_shadow_reloads_and_a_broken_one_harms_nothing(open_gate, tmp_path):
    candidate = tmp_path / "candidate.yaml"
    candidate.write_text(contract_text("2.0.0"))
    metrics = Metrics()
    gate = open_gate(contract_text(), [metrics.observer()], shadow=candidate)
    for text in (contract_text("3.0.0"), "models: ["):
        candidate.write_text(text)
        gate.refresh(force=True)
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]
    assert [each.labels["version"] for each in samples if each.name == "covenant_shadow_info"] == ["3.0.0"]
    assert metrics.registry.get_sample_value(
        "covenant_contract_last_reload_successful", {"contract": "sales"}
    )
    assert judge_lines(gate, b'\n{"id": 1}\n', 0, 0)[1] == b'{"id": 1}\n'


def test_too_small_a_bump_is_refused_but_going_back_is_not(open_gate, caplog):
    gate = open_gate(contract_text(), require_version_bump=True)
    assert not gate.reload(contract_text("1.0.1", "new"))
    assert "at least a minor version bump" in caplog.text
    assert gate.judge(batch(sales([1], "paid"))).verdicts == []
    assert gate.reload(contract_text(top="# only a comment"))
    assert gate.reload(contract_text("1.1.0", "new"))
    assert not gate.reload(contract_text("0.9.0"))
    assert gate.reload(contract_text())


def test_without_the_option_any_bump_will_do(open_gate):
    assert open_gate(contract_text()).reload(contract_text(states="new"))


def test_a_trail_has_one_place(open_gate, tmp_path):
    with pytest.raises(CovenantError, match="one place"):
        open_gate(contract_text(), trail=tmp_path / "trail", trail_topic="log")


STRICT_TERMS = """
covenant: 1
id: strict
version: 1.0.0
policy: {on_violation: block}
models:
  m:
    fields:
      a: {type: array, items: {type: integer, min: 0, on_violation: block}}
      b: {type: integer, min: 0, on_violation: warn}
    checks: [{name: small, expr: "this.b < 9", on_violation: block}]
"""
JSON_SCHEMA = json.dumps(
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "schema",
        "type": "object",
        "properties": {"a": {"type": "string"}, "b": {"type": "string"}},
    }
)


@pytest.mark.parametrize(
    ("text", "action", "blocked"),
    [
        (STRICT_TERMS, None, [True, False, True]),
        (STRICT_TERMS, "warn", [False] * 3),
        (STRICT_TERMS.replace("on_violation: block", "on_violation: warn", 1), "block", [True, False, True]),
        (JSON_SCHEMA, None, [True] * 3),
        (JSON_SCHEMA, "warn", [False] * 3),
    ],
    ids=["as written", "warn", "block", "another dialect", "another dialect under warn"],
)
def test_on_violation_overrides_the_contract_and_its_reloads(open_gate, text, action, blocked):
    gate = open_gate(text, on_violation=action)
    records = [b'{"a": [-1], "b": 0}', b'{"b": -1}', b'{"b": 9}']
    for _ in range(2):
        assert [verdict.blocked for verdict in gate.judge(batch(records)).verdicts] == blocked
        assert gate.reload(text + "\n")


def test_block_overrides_a_policy_of_warn(open_gate):
    gate = open_gate(contract_text(top="policy: {on_violation: warn}"), on_violation="block")
    assert [verdict.blocked for verdict in gate.judge(batch(sales([1], "lost"))).verdicts] == [True]
