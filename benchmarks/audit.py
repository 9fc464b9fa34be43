"""`covenant audit` on real Kafka, against reading the same topics into a dict.

Usage: python -m benchmarks.audit [RECORDS]
"""

import os
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import orjson
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from xxhash import xxh3_128_digest

from benchmarks import orders
from benchmarks.harness import COVENANT, measure, print_row, require_same
from tests.support.kafka_broker import Broker
from tests.support.kafka_client import Kafka

RECORDS = 1_000_000
PARTITIONS = 4


def main(count=RECORDS):
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        shared = os.environ.get("COVENANT_TEST_BROKERS")
        kafka = Kafka(shared or cleanup.enter_context(Broker(folder / "kafka", heap="1g")).address)
        route = kafka.route(PARTITIONS)
        names = [route.raw, route.valid, route.dead]
        cleanup.callback(lambda: [done.result(60) for done in kafka.admin.delete_topics(names).values()])
        kafka.produce(route.raw, map(orjson.dumps, orders.records(count, bad_share=0.01)))
        flags = ["-c", orders.contract_file(folder, unique=False), *route.flags]
        measure([*COVENANT, "worker", *flags, "--exit-at-end", "--http", "off"], exit_codes=(0,))

        ours = measure([*COVENANT, "audit", *flags, "--format", "json"], None, folder / "ours", (0,))
        peer_command = [sys.executable, "-m", "benchmarks.audit", "--peer", kafka.address, *names]
        peer = measure(peer_command, None, folder / "peer", (0,))
        (report,) = orjson.loads((folder / "ours").read_bytes())
        require_same(
            [report["records"], 0], orjson.loads((folder / "peer").read_bytes()), "records, and errors"
        )
        print_row(f"audit of {count:,} records", "digests in a dict", ours, peer)


def peer(address, raw, valid, dead):
    """What one would write by hand. It hashes values only, and its memory grows with the topic."""
    kafka, balance = Kafka(address), Counter()
    for value in _values(kafka, raw):
        balance[xxh3_128_digest(value)] += 1
    records = balance.total()
    for value in _values(kafka, valid):
        balance[xxh3_128_digest(value)] -= 1
    for value in _values(kafka, dead):
        balance[xxh3_128_digest(orjson.loads(value)["raw"].encode())] -= 1
    print([records, sum(map(abs, balance.values()))])


def _values(kafka, topic):
    consumer = kafka.consumer({"enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(PARTITIONS)])
    ended = set()
    while len(ended) < PARTITIONS:
        for message in consumer.consume(2000, 0.05):
            if message.error():
                ended.add(message.partition())
            else:
                yield message.value()
    consumer.close()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        peer(*sys.argv[2:])
    else:
        main(*map(int, sys.argv[1:]))
