"""Tells from Kafka alone how far a route has got."""

from confluent_kafka import KafkaException, TopicPartition

_SECONDS = 3


class Flow:
    """Each answer is by partition. A call raises `KafkaException` while the cluster cannot answer."""

    def __init__(self, kafka, topics):
        self._raw = topics.raw
        self._all = kafka.consumer({"group.id": topics.group, "isolation.level": "read_uncommitted"})
        self._stable = kafka.consumer({"isolation.level": "read_committed"})

    def close(self):
        self._all.close()
        self._stable.close()

    def ends(self, topic):
        return _ends(self._all, topic)

    def committed(self):
        found = self._all.committed(_partitions(self._all, self._raw), _SECONDS)
        return {place.partition: place.offset for place in found}

    def uncommitted(self, offsets):
        """The raw partitions that the group has not committed up to these offsets."""
        return _short_of(offsets, self.committed())

    def hidden(self, topic, offsets):
        """The partitions where an open transaction keeps readers from these offsets."""
        return _short_of(offsets, _ends(self._stable, topic))


def _partitions(consumer, topic):
    described = consumer.list_topics(topic, _SECONDS).topics[topic]
    if described.error:
        raise KafkaException(described.error)
    return [TopicPartition(topic, number) for number in described.partitions]


def _ends(consumer, topic):
    places = _partitions(consumer, topic)
    return {place.partition: consumer.get_watermark_offsets(place, _SECONDS)[1] for place in places}


def _short_of(wanted, reached):
    return sorted(number for number, offset in wanted.items() if reached.get(number, 0) < offset)
