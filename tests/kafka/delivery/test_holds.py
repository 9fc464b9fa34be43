"""A real worker while its gate is held, and while its contract changes under traffic."""

import json

import pytest

from tests.support.kafka_orders import DELIVERIES
from tests.support.kafka_worker import QUICK_GROUP
from tests.support.promises import contract_text, replace_file, sales


@pytest.fixture
def contract(tmp_path):
    (tmp_path / "c.yaml").write_text(contract_text(unique=True))
    return tmp_path / "c.yaml"


def wait_held(worker):
    worker.wait_until(lambda: "breaker is open" in worker.get("/readyz")[1], "the hold")


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_held_records_survive_a_rebalance_and_a_drain(kafka, start_worker, contract, delivery):
    topics = kafka.route()
    flags = ["-c", contract, *topics.flags, *QUICK_GROUP, "--delivery", delivery, "--breaker-limit", "0"]
    first = start_worker(*flags)
    kafka.produce(topics.raw, sales(range(100)))
    first.wait_records(100)
    held = sales(range(100, 5000), "sent")
    kafka.produce(topics.raw, held)
    wait_held(first)

    second = start_worker(*flags)
    second.wait_until(
        lambda: "joining" not in (text := second.get("/readyz")[1]) and "start" not in text, "a join"
    )
    assert first.stop() == 0
    wait_held(second)
    assert kafka.committed(topics) == {0: 100}

    replace_file(contract, contract_text("1.1.0", "new, sent", unique=True))
    second.wait_records(len(held))
    assert second.stop() == 0
    assert kafka.values(topics.valid) == sales(range(100)) + held
    assert kafka.values(topics.dead) == []


def test_a_time_limit_lifts_a_hold_by_itself(kafka, start_worker, contract):
    topics = kafka.route()
    kafka.produce(topics.raw, sales(range(50), "lost") + sales(range(50, 60)))
    worker = start_worker("-c", contract, *topics.flags, "--breaker-limit", "0", "--breaker-pause", "1s")
    worker.wait_records(60)
    assert worker.metric("covenant_breaker_trips_total") >= 1
    assert kafka.values(topics.valid) == sales(range(50, 60))
    assert len(kafka.values(topics.dead)) == 50


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_a_reload_under_traffic_falls_between_two_records(kafka, start_worker, contract, delivery):
    topics, sent = kafka.route(), []
    worker = start_worker("-c", contract, *topics.flags, "--delivery", delivery).wait_ready()
    producer = kafka.producer({"enable.idempotence": True})

    def send_more():
        for payload in sales(range(len(sent), len(sent) + 50), "sent"):
            producer.produce(topics.raw, payload)
            sent.append(payload)
        return True

    worker.wait_until(lambda: send_more() and worker.metric("covenant_records_total"), "a dead letter")
    replace_file(contract, contract_text("1.1.0", "new, sent", unique=True))
    worker.wait_until(
        lambda: send_more() and worker.metric("covenant_records_total", outcome="passed"), "a pass"
    )
    assert producer.flush(60) == 0
    worker.wait_records(len(sent))
    letters = [json.loads(value) for value in kafka.values(topics.dead)]
    assert [each["source"]["offset"] for each in letters] == list(range(len(letters)))
    assert {each["contract_version"] for each in letters} == {"1.0.0"}
    assert kafka.values(topics.valid) == sent[len(letters) :]
