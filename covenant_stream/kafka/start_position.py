"""Where a new group begins, if not at the earliest offset."""

import logging
import time
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, TopicPartition

from covenant_stream.config.route import LATEST, Route
from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka.client.clients import error_of, open_client
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.reader import whole_topic
from covenant_stream.kafka.delivery.commit_note import CommitNote
from covenant_stream.kafka.startup_checks import committed_notes

log = logging.getLogger(__name__)


def fix_start(cluster: Cluster, route: Route, group: str, topic_id: str) -> None:
    """Commit a new group's first offsets at once, so that a restart before any record skips no more.

    A partition that is added later has no offset, and so is read from its beginning.
    """
    notes = committed_notes(cluster, route, group)
    if notes is None:
        raise CovenantError(f"not authorized: grant Read on group {group} and topic {route.raw}")
    if notes:
        return
    held = whole_topic(cluster, route.raw)
    fixed = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
    with closing(open_client(cluster.connection, Consumer, fixed=fixed)) as consumer:
        starts = {number: offsets.stop for number, offsets in held.items()}
        try:
            if route.start_at != LATEST:
                asked = [TopicPartition(route.raw, number, int(route.start_at)) for number in held]
                for each in consumer.offsets_for_times(asked, cluster.patience):
                    if each.error is not None:
                        raise KafkaException(each.error)
                    if each.offset >= 0:
                        starts[each.partition] = each.offset
            places = [
                TopicPartition(route.raw, number, at, CommitNote(topic_id, route.valid, None, at).text)
                for number, at in starts.items()
            ]
            _commit(consumer, places, cluster.patience)
        except KafkaException as failure:
            raise UnavailableError(
                f"cannot set the start of group {group}: {error_of(failure).str()}"
            ) from failure
    # Another worker may have been first, and then its offsets stand.
    for number, note in sorted((committed_notes(cluster, route, group) or {}).items()):
        if number in held and (note.started_at or 0) > held[number].start:
            log.warning(
                "%s: group %s is new, so --start-at skips offsets %d to %d of partition %d",
                *(route.raw, group, held[number].start, (note.started_at or 0) - 1, number),
            )


def _commit(consumer: Consumer, places: list[TopicPartition], seconds: float) -> None:
    """Sends them and reads them back: a synchronous commit blocks for good if its broker stops."""
    asked = [TopicPartition(each.topic, each.partition) for each in places]
    deadline = time.monotonic() + seconds
    while any(each.offset < 0 for each in consumer.committed(asked, seconds)):
        if time.monotonic() > deadline:
            raise UnavailableError(
                "Kafka does not take the first offsets of a new group: grant Read on the group, "
                "and stop workers that use it without --start-at"
            )
        consumer.commit(offsets=places, asynchronous=True)
        consumer.poll(0.1)
