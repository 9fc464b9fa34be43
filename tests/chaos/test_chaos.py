"""Short campaigns, and proof that the checker can fail."""

import json

import pytest

from tests.chaos.campaign import BROKEN_WORKER, WORKER_FAULTS, Campaign
from tests.chaos.checker import Record, check
from tests.support.kafka_broker import Broker
from tests.support.kafka_client import Kafka


def test_exactly_once_survives_each_kind_of_fault(kafka_jars, tmp_path):
    with Broker(tmp_path / "kafka") as broker:
        campaign = Campaign(Kafka(broker.address), tmp_path, "exactly-once", broker=broker)
        assert campaign.run(30_000, [*WORKER_FAULTS, "restart_broker"], count_with_java=True) == {}


def test_at_least_once_survives_a_kill_and_a_freeze(kafka, tmp_path):
    assert Campaign(kafka, tmp_path, "at-least-once").run(10_000, ["kill", "freeze"]) == {}


def test_a_broken_worker_fails_the_campaign(kafka, tmp_path):
    problems = Campaign(kafka, tmp_path, "at-least-once", command=BROKEN_WORKER).run(
        10_000, ["scale_down"] * 3
    )
    assert problems["wrongly in the validated topic"] > 0


def event(offset, identity, amount):
    return Record(
        0, offset, b"k", json.dumps({"id": identity, "serial": offset, "amount": amount}).encode(), 1
    )


def letter(record, rule):
    source = {"partition": 0, "offset": record.offset}
    body = {"source": source, "raw": record.value.decode(), "violations": [{"rule": rule}]}
    return record._replace(value=json.dumps(body).encode())


RAW = BAD, FIRST, REPEAT, OTHER = event(0, "a", -1), event(1, "a", 1), event(2, "a", 1), event(3, "b", 1)
DEAD = [letter(BAD, "min"), letter(REPEAT, "unique")]


@pytest.mark.parametrize(
    ("valid", "dead", "problem"),
    [
        ([FIRST], DEAD, "missing from the validated topic"),
        ([FIRST, OTHER], DEAD[:1], "missing from the dead-letter topic"),
        ([OTHER, FIRST], DEAD, "out of order in the validated topic"),
        ([BAD, FIRST, OTHER], DEAD, "wrongly in the validated topic"),
        ([FIRST, REPEAT, OTHER], DEAD, "wrongly in the validated topic"),
        ([FIRST, OTHER._replace(timestamp=2)], DEAD, "wrongly in the validated topic"),
        ([FIRST, OTHER], [*DEAD, letter(FIRST, "unique")], "wrongly in the dead-letter topic"),
    ],
)
@pytest.mark.parametrize("exactly_once", [True, False])
def test_the_checker_sees_each_kind_of_damage(valid, dead, problem, exactly_once):
    assert problem in check(RAW, valid, dead, exactly_once)


def test_only_at_least_once_may_repeat_a_record():
    assert check(RAW, [FIRST, OTHER], DEAD, exactly_once=True) == {}
    assert check(RAW, [FIRST, FIRST, OTHER], DEAD * 2, exactly_once=False) == {}
    assert check(RAW, [FIRST, FIRST, OTHER], DEAD, exactly_once=True) == {"twice in the validated topic": 1}
