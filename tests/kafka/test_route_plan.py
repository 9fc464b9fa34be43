"""Which routes a worker runs as its files change, and which have the turns to catch up."""

import time

import pytest

from covenant_stream.config.worker import load_worker
from covenant_stream.kafka import route_plan
from covenant_stream.kafka.delivery import memory_budget
from covenant_stream.kafka.delivery.memory_budget import MemoryBudget
from tests.support.kafka_orders import ORDERS


def routes(*names, contract=ORDERS):
    entries = [f"{{from: {name}, to: {name}.ok, dlq_topic: dead, contract: {contract}}}" for name in names]
    return f"routes: [{', '.join(entries)}]"


def plan_of(path):
    given = {"config": path, "brokers": "127.0.0.1:1"}
    plan = route_plan.RoutePlan(given, load_worker(given))
    plan.start()
    return plan


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(route_plan, "_POLL_SECONDS", 0)
    monkeypatch.setattr(route_plan, "_SEARCH_SECONDS", 0)


def settle(plan):
    for _ in range(2):
        plan.refresh(force=False)
    return sorted(plan.routes)


def test_a_change_needs_two_polls_and_a_broken_file_changes_nothing(tmp_path):
    (file := tmp_path / "worker.yaml").write_text(routes("a", "b"))
    plan = plan_of(file)
    settle(plan)
    file.write_text(routes("a"))
    plan.refresh(force=False)
    assert sorted(plan.routes) == ["a", "b"]
    for broken in ("", "routes: [", routes("c", "c"), routes("c") + "\nbrokres: x"):
        file.write_text(broken)
        assert (settle(plan), list(plan.problems)) == (["a", "b"], [str(file)])
    file.unlink()
    assert settle(plan) == ["a", "b"]
    file.write_text(routes("a", "c"))
    assert (settle(plan), plan.problems) == (["a", "c"], {})


def test_a_route_is_kept_until_its_new_contract_loads(tmp_path):
    (file := tmp_path / "worker.yaml").write_text(routes("a"))
    plan = plan_of(file)
    file.write_text(routes("a", contract="new.yaml"))
    settle(plan)
    assert plan.routes["a"].gate.contract == ORDERS
    assert "a runs on unchanged" in plan.problems[str(file)]
    (tmp_path / "new.yaml").write_text(ORDERS.read_text())
    settle(plan)
    assert (plan.routes["a"].gate.contract.name, plan.problems) == ("new.yaml", {})


def test_a_teams_file_cannot_take_anothers_topic_or_stop_it(tmp_path):
    (tmp_path / "m.yaml").write_text(routes("mine"))
    (tmp_path / "z.yaml").write_bytes(b"\xff")
    (tmp_path / "contract.yaml").write_text(ORDERS.read_text())
    plan = plan_of(tmp_path)
    assert (list(plan.routes), list(plan.problems)) == (["mine"], [str(tmp_path / "z.yaml")])
    running = plan.routes["mine"]
    assert running.isolated
    (tmp_path / "a.yaml").write_text(routes("mine", "theirs") + "\nno_unique: true")
    (tmp_path / "z.yaml").unlink()
    assert (settle(plan), plan.routes["mine"]) == (["mine", "theirs"], running)
    assert "share the raw topic mine" in plan.problems.pop(str(tmp_path / "a.yaml"))
    assert not plan.problems
    (tmp_path / "m.yaml").unlink()
    settle(plan)
    assert plan.routes["mine"].gate.no_unique


def test_turns_go_round_and_a_stuck_route_loses_its_own(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(memory_budget, "time", type(time)("time"))
    memory_budget.time.monotonic = lambda: now[0]
    budget = MemoryBudget(256 << 20)

    def holders(at, asking="abc"):
        now[0] = at
        return "".join(route for route in asking if budget.has_turn(route))

    assert [holders(0), holders(1)] == ["ab", "ab"]
    assert holders(3) == "c"
    assert holders(3) == "ac"
    assert holders(4, "b") == ""
    assert holders(9, "b") == "b"
