import pytest

from covenant_stream.config.connection import Connection
from covenant_stream.errors import UnavailableError
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.query_clients import READER_GROUP
from covenant_stream.kafka.client.reader import TopicReader, most_recent, whole_topic
from tests.support.kafka_client import Topics, unique_name


@pytest.fixture
def cluster(kafka):
    with Cluster(Connection(kafka.address)) as cluster:
        yield cluster


def read(cluster, topic, ranges, **options):
    with TopicReader(cluster, topic, ranges, **options) as reader:
        return sorted(value for records in reader for value in records.values)


def test_it_reads_just_its_ranges_and_commits_nothing(kafka, cluster):
    topic = kafka.topic(3)
    kafka.produce(topic, [{"value": b"%d" % number, "partition": number % 2} for number in range(10)])
    everything = whole_topic(cluster, topic)
    kafka.produce(topic, [{"value": b"later", "partition": number} for number in range(3)])
    assert read(cluster, topic, everything) == [b"%d" % number for number in range(10)]
    assert read(cluster, topic, most_recent(everything, 4)) == [b"6", b"7", b"8", b"9"]
    assert read(cluster, topic, {1: range(1, 3)}) == [b"3", b"5"]
    assert kafka.committed(Topics(kafka.address, topic, "", "", READER_GROUP)) == {}


def test_it_waits_for_an_open_transaction_but_not_for_ever(kafka, cluster):
    topic = kafka.topic()
    kafka.produce(topic, [b"kept"])
    producer = kafka.producer({"transactional.id": unique_name()})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"aborted")
    producer.flush(60)
    ranges = whole_topic(cluster, topic)
    with pytest.raises(UnavailableError, match="transaction open"):
        read(cluster, topic, ranges, patience=0.5)
    producer.abort_transaction(60)
    assert read(cluster, topic, ranges) == [b"kept"]


def test_short_partitions_leave_their_share_to_the_long():
    ranges = {0: range(100), 1: range(5, 6), 2: range(0)}
    assert most_recent(ranges, 10) == {0: range(91, 100), 1: range(5, 6), 2: range(0)}
