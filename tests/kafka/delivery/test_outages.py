"""A cluster that reports no brokers, as it can while the last one stops, strands librdkafka's clients."""

import json
import signal

from covenant_stream.config.connection import Connection
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.reader import TopicReader
from tests.support.kafka_broker import Broker, run_tool
from tests.support.kafka_client import Kafka
from tests.support.kafka_orders import DELIVERIES, ORDERS, order, rules
from tests.support.kafka_worker import QUICK_GROUP
from tests.support.tools import wait_for


def test_workers_and_readers_find_the_cluster_again(kafka_jars, tmp_path, start_worker):
    with Broker(tmp_path / "kafka") as broker, Cluster(Connection(broker.address)) as cluster:
        kafka = Kafka(broker.address)
        # Every client then asks, and so hears of the empty cluster.
        flags = ["-c", tmp_path / "c.yaml", *QUICK_GROUP, "-X", "topic.metadata.refresh.interval.ms=300"]
        (tmp_path / "c.yaml").write_text(ORDERS.read_text())
        routes = []
        for delivery in DELIVERIES:
            topics, trail = kafka.route(), kafka.topic()
            kafka.produce(topics.raw, [order(0)])
            worker = start_worker(*flags, *topics.flags, "--delivery", delivery, "--trail-topic", trail)
            routes.append((topics, trail, worker))
        for _, _, worker in routes:
            worker.wait_records(1)
        reader, read = TopicReader(cluster, topics.raw, {0: range(3)}), []
        wait_for(lambda: read.extend(reader.read().values) or read, "the first record")

        run_tool("org.apache.kafka.tools.ClusterTool", "unregister", "-b", broker.address, "--id", 1)
        for _, _, worker in routes:
            worker.wait_until(lambda worker=worker: worker.get("/readyz")[0] == 503, "the outage to show")
        broker.kill()
        broker.start()

        kafka = Kafka(broker.address)
        (tmp_path / "c.yaml").write_text(ORDERS.read_text().replace("1.2.0", "1.2.1"))
        for topics, _, worker in routes:
            worker.process.send_signal(signal.SIGHUP)
            kafka.produce(topics.raw, [order(1), order(0)])
        for topics, trail, worker in routes:
            worker.wait_records(3)
            assert worker.wait_ready().stop() == 0
            assert kafka.values(topics.valid) == [order(0), order(1)]
            assert rules(kafka, topics) == [(2, "unique")]
            entries = [json.loads(line) for line in kafka.values(trail)]
            assert sum(entry.get("passed", 0) for entry in entries) == 2
            assert entries[-1]["contract_version"] == "1.2.1"
        with reader:
            assert read + [value for records in reader for value in records.values] == kafka.values(
                topics.raw
            )
