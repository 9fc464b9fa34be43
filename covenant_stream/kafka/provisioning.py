"""Creates a route's topics, or checks that those which exist are fit for it."""

from covenant_stream.config.route import Route
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.client.cluster import Cluster, Topic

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


def prepare_outputs(cluster: Cluster, route: Route) -> None:
    raw = cluster.topic(route.raw)
    for name in route.outputs:
        if route.create_topics:
            settings = _validated_settings(raw) if name == route.valid else _dead_letter_settings(raw)
            cluster.ensure_topic(name, raw.partitions, settings, like=raw)
        topic = cluster.topic(name, "Create it, or pass --create-topics")
        if name == route.dlq_topic and topic.compacted:
            raise CovenantError(
                f"the dead-letter topic {name} is compacted, so one dead letter would erase another: "
                "set its cleanup.policy to delete"
            )


def _validated_settings(raw: Topic) -> dict[str, str]:
    return {key: raw.overrides[key] for key in _INHERITED if key in raw.overrides}


def _dead_letter_settings(raw: Topic) -> dict[str, str]:
    settings = {"cleanup.policy": "delete"}
    if raw.max_bytes is not None:
        # Escapes or base64 make a record larger inside its envelope.
        settings["max.message.bytes"] = str(min(2 * raw.max_bytes + _ENVELOPE_BYTES, _LARGEST_LIMIT))
    return settings
