"""Creates a route's topics, or checks that those which exist are fit for it."""

from covenant_stream.errors import CovenantError
from covenant_stream.kafka.cluster import Cluster
from covenant_stream.kafka.route import Route


def prepare_outputs(cluster: Cluster, route: Route) -> None:
    raw = cluster.topic(route.raw)
    for name in route.outputs:
        if route.create_topics:
            cluster.ensure_topic(name, raw.partitions)
        topic = cluster.topic(name, "Create it, or pass --create-topics")
        if name == route.dlq_topic and topic.compacted:
            raise CovenantError(
                f"the dead-letter topic {name} is compacted, so one dead letter would erase another: "
                "set its cleanup.policy to delete"
            )
