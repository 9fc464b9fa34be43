"""Stops a route from doubling its output because its contract's id, and so its default group, has changed."""

import logging
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from covenant_stream.config.route import Route
from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka.client.clients import error_of, is_denial, open_client
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.delivery.commit_note import CommitNote

log = logging.getLogger(__name__)

_LISTING_SECONDS = 5.0


def check_default_group(cluster: Cluster, route: Route, group: str) -> None:
    """A group that the user names is taken as meant."""
    if route.group or not _was_written(cluster, route.valid) or _notes(cluster, route, group) != []:
        return
    named: list[str] = []
    unnamed: list[str] = []
    for other in _default_groups(cluster, route):
        outputs = {note.valid for note in _notes(cluster, route, other) or ()}
        if route.valid in outputs:
            named.append(other)
        elif outputs == {None}:
            unnamed.append(other)
    if earlier := named or unnamed:
        raise CovenantError(
            f"the contract's id seems to have changed: its default group {group} is new, but group "
            f"{' and group '.join(earlier)} has already read {route.raw}, so its records would reach "
            f"{route.valid} a second time. To go on where that group stopped, pass "
            f"{' or '.join(f'--group {each}' for each in earlier)}. "
            f"To read {route.raw} from its start, pass --group {group}"
        )
    log.warning(
        "%s: group %s is new and starts at the earliest offset, but %s already has records. If a worker "
        "wrote them under another contract id, they will be written again: stop, and pass its --group",
        *(route.raw, group, route.valid),
    )


def _was_written(cluster: Cluster, topic: str) -> bool:
    return any(cluster.bounds(topic, number)[1] for number in range(cluster.partitions(topic)))


def _default_groups(cluster: Cluster, route: Route) -> list[str]:
    """Those that can be seen: Kafka leaves out the groups that the worker may not describe."""
    admin = open_client(cluster.connection, AdminClient)
    try:
        listed = admin.list_consumer_groups(request_timeout=_LISTING_SECONDS).result().valid
    except KafkaException:
        return []
    return sorted(each.group_id for each in listed if route.is_default_group(each.group_id))


def _notes(cluster: Cluster, route: Route, group: str) -> list[CommitNote] | None:
    """One for each partition of the raw topic that the group has committed. None if an ACL hides them."""
    asked = [TopicPartition(route.raw, number) for number in range(cluster.partitions(route.raw))]
    fixed = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
    with closing(open_client(cluster.connection, Consumer, fixed=fixed)) as consumer:
        try:
            found = consumer.committed(asked, cluster.patience)
            for each in found:
                if each.error is not None:
                    raise KafkaException(each.error)
        except KafkaException as failure:
            error = error_of(failure)
            if is_denial(error):
                return None
            raise UnavailableError(f"cannot read the offsets of group {group}: {error.str()}") from failure
    return [CommitNote.read(each.metadata) for each in found if each.offset >= 0]
