"""The default group changes with the contract's id, and a new group would write everything again."""

import pytest

from tests.support.cli import covenant
from tests.support.kafka_orders import ORDERS, order


@pytest.fixture
def run_as(tmp_path):
    """Runs a worker to the end under a contract of this id, with no group unless `flags` name one."""

    def run(contract_id, topics, *flags, code=0):
        contract = tmp_path / "contract.yaml"
        contract.write_text(ORDERS.read_text().replace("\nid: orders", f"\nid: {contract_id}"))
        route = ["-c", contract, *topics.flags[:-2], "--delivery", "exactly-once"]
        done = covenant("worker", *route, "--exit-at-end", "--http", "off", *flags, timeout=120)
        assert done.returncode == code, done.err
        return done.err

    return run


def default_group(contract_id, topics):
    return f"covenant-gate.{contract_id}.{topics.raw}"


def test_a_new_id_stops_the_start_until_a_group_is_chosen(kafka, run_as):
    topics = kafka.route()
    kafka.produce(topics.raw, [order(0)])
    assert "is new" not in run_as("orders", topics)
    kafka.produce(topics.raw, [order(1)])
    old, new = default_group("orders", topics), default_group("sales", topics)
    assert f"stopped, pass --group {old}." in run_as("sales", topics, code=2)
    run_as("sales", topics, "--group", old)
    assert kafka.values(topics.valid) == [order(0), order(1)]

    run_as("sales", topics, "--group", new)
    assert "is new" not in run_as("sales", topics)
    assert kafka.values(topics.valid) == [order(0), order(1)] * 2


def test_a_second_contract_may_read_the_topic_into_another_output(kafka, run_as):
    topics = kafka.route()
    kafka.produce(topics.raw, [order(0)])
    run_as("orders", topics)
    second = topics._replace(valid=kafka.topic())
    kafka.produce(second.valid, [b"from elsewhere"])
    assert f"{second.valid} already has records" in run_as("sales", second)
    assert kafka.values(second.valid) == [b"from elsewhere", order(0)]


def test_a_group_that_does_not_name_its_output_counts_once_the_output_has_records(kafka, run_as):
    topics = kafka.route()
    old = default_group("orders", topics)
    kafka.produce(topics.raw, [order(0)])
    kafka.produce(topics.valid, [order(0)])
    kafka.commit(topics._replace(group=old), {0: 1}, "covenant:1 claims-from=0")
    assert f"--group {old}." in run_as("sales", topics, code=2)
    assert kafka.values(topics.valid) == [order(0)]

    empty = topics._replace(valid=kafka.topic())
    run_as("sales", empty)
    assert kafka.values(empty.valid) == [order(0)]
