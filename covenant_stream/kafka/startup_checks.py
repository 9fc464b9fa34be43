"""What a route checks before it reads a record: its output topics, and its consumer group."""

import logging
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from covenant_stream.config.route import LATEST, Route
from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka.client.clients import error_of, is_denial, open_client
from covenant_stream.kafka.client.cluster import Cluster, Topic
from covenant_stream.kafka.delivery.commit_note import CommitNote

log = logging.getLogger(__name__)

_LISTING_SECONDS = 5.0

_INHERITED = (
    "max.message.bytes",
    "message.timestamp.after.max.ms",
    "retention.ms",
    "retention.bytes",
    "cleanup.policy",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
)
"""So that the validated topic takes what the raw one took, and keeps it as long."""
_ENVELOPE_BYTES = 64 << 10
_LARGEST_LIMIT = 2**31 - 1


def prepare_outputs(cluster: Cluster, outputs: Cluster, route: Route) -> None:
    """Create the route's output topics, or check that those which exist are fit for it."""
    raw = cluster.topic(route.raw)
    inherited = {key: raw.overrides[key] for key in _INHERITED if key in raw.overrides}
    for name in route.outputs:
        if route.create_topics:
            settings = inherited if name == route.valid else _dead_letter_settings(raw)
            outputs.ensure_topic(name, raw.partitions, settings, like=raw if outputs is cluster else None)
        topic = outputs.topic(name, "Create it, or pass --create-topics")
        if name == route.raw and outputs.topic_id(name) == cluster.topic_id(name):
            raise CovenantError(
                f"--brokers and --to-brokers lead to the same topic {name}, which would feed itself"
            )
        if name == route.dlq_topic and topic.compacted:
            raise CovenantError(
                f"the dead-letter topic {name} is compacted, so one dead letter would erase another: "
                "set its cleanup.policy to delete"
            )


def _dead_letter_settings(raw: Topic) -> dict[str, str]:
    settings = {"cleanup.policy": "delete"}
    if raw.max_bytes is not None:
        # Escapes or base64 make a record larger inside its envelope.
        settings["max.message.bytes"] = str(min(2 * raw.max_bytes + _ENVELOPE_BYTES, _LARGEST_LIMIT))
    return settings


def check_default_group(cluster: Cluster, outputs: Cluster, route: Route, group: str) -> None:
    """Refuse to read the raw topic a second time because a new contract id gave a new default group."""
    # A group that the user names is taken as meant.
    if route.group or route.observe or not _was_written(outputs, route.valid):
        return
    if committed_notes(cluster, route, group) != {}:
        return
    named: list[str] = []
    unnamed: list[str] = []
    for other in _default_groups(cluster, route):
        written = {note.valid for note in (committed_notes(cluster, route, other) or {}).values()}
        if route.valid in written:
            named.append(other)
        elif written == {None}:
            unnamed.append(other)
    if earlier := named or unnamed:
        raise CovenantError(
            f"the contract's id seems to have changed: its default group {group} is new, but group "
            f"{' and group '.join(earlier)} has already read {route.raw}, so its records would reach "
            f"{route.valid} a second time. To go on where that group stopped, pass "
            f"{' or '.join(f'--group {each}' for each in earlier)}. "
            f"To read {route.raw} from its start, pass --group {group}"
        )
    if route.start_at == LATEST:
        return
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


def committed_notes(cluster: Cluster, route: Route, group: str) -> dict[int, CommitNote] | None:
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
    return {each.partition: CommitNote.read(each.metadata) for each in found if each.offset >= 0}
