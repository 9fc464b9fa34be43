"""The topics of a cluster."""

import re
from collections.abc import Mapping
from typing import Any

from covenant_stream.cli.kafka_connection import connection_of
from covenant_stream.kafka.cluster import Cluster

# Kafka's own topics, a schema registry's, and a worker's changelog.
_INTERNAL = re.compile(r"__.*|_schemas|covenant-gate\..*\.claims")


class _ListingCluster(Cluster):
    def topic_names(self) -> list[str]:
        return list(self._ask(lambda: self._admin.list_topics(timeout=self.patience / 2), "*").topics)


def users_topics(settings: Mapping[str, Any]) -> list[str]:
    """`settings` are those of `cluster_flags`."""
    cluster = _ListingCluster(connection_of(settings))
    with cluster:
        return [name for name in cluster.topic_names() if not _INTERNAL.fullmatch(name)]
