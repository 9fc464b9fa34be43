"""A running worker follows added partitions, and a broker that has moved."""

import pytest
from confluent_kafka.admin import NewPartitions

from covenant_stream.config.connection import Connection
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.reader import TopicReader
from covenant_stream.kafka.delivery.changelog import changelog_name
from tests.support.kafka_broker import Broker
from tests.support.kafka_client import Kafka
from tests.support.kafka_orders import DELIVERIES, ORDERS, order, rules, run_to_end
from tests.support.kafka_worker import QUICK_GROUP
from tests.support.tools import free_port, wait_for


def spread(numbers, partitions):
    return [{"value": order(number), "partition": number % partitions} for number in numbers]


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_added_partitions_flow_and_their_claims_are_kept(kafka, start_worker, delivery):
    topics = kafka.route(4)
    kafka.produce(topics.raw, spread(range(8), 4))
    worker = start_worker("-c", ORDERS, *topics.flags, "--delivery", delivery)
    worker.wait_records(8)
    kafka.admin.create_partitions([NewPartitions(topics.raw, 8)])[topics.raw].result(60)
    wait_for(lambda: len(kafka.partitions(topics.raw)) == 8, "the new partitions")
    kafka.produce(topics.raw, spread(range(16), 8))
    worker.wait_records(24)
    assert worker.stop() == 0
    assert kafka.partitions(changelog_name(topics.group)) == list(range(8))

    kafka.produce(topics.raw, spread(range(8, 16), 8))
    run_to_end(topics, "--delivery", delivery)
    assert sorted(kafka.values(topics.valid)) == [order(number) for number in range(16)]
    assert [rule for _, rule in rules(kafka, topics)] == ["unique"] * 16


def test_workers_and_readers_follow_a_broker_to_a_new_address(kafka_jars, tmp_path, start_worker):
    with Broker(tmp_path / "kafka") as broker:
        # The bootstrap list stays the same and reaches the broker throughout, as a load balancer would.
        moved = f"127.0.0.1:{free_port()}"
        bootstrap = f"{broker.address},{moved}"
        kafka = Kafka(broker.address)
        routes = []
        for delivery in DELIVERIES:
            topics = kafka.route()._replace(brokers=bootstrap)
            kafka.produce(topics.raw, [order(0)])
            flags = [*topics.flags, *QUICK_GROUP, "--delivery", delivery]
            routes.append((topics, start_worker("-c", ORDERS, *flags)))
        for _, worker in routes:
            worker.wait_records(1)
        with Cluster(Connection(bootstrap)) as cluster:
            reader, read = TopicReader(cluster, topics.raw, {0: range(3)}), []
        wait_for(lambda: read.extend(reader.read().values) or read, "the first record")

        broker.kill()
        for name in ("listeners", "advertised.listeners"):
            broker.properties[name] = broker.properties[name].replace(broker.address, moved)
        broker.address = moved
        broker.start()

        kafka = Kafka(moved)
        for topics, _ in routes:
            kafka.produce(topics.raw, [order(1), order(0)])
        with reader:
            read += [value for records in reader for value in records.values]
        assert read == [order(0), order(1), order(0)]
        for topics, worker in routes:
            worker.wait_until(lambda topics=topics: kafka.committed(topics) == {0: 3}, "the commit", 120)
            assert worker.wait_ready().stop() == 0
            assert "the brokers have new addresses" in worker.log
            assert kafka.values(topics.valid) == [order(0), order(1)]
            assert rules(kafka, topics) == [(2, "unique")]
