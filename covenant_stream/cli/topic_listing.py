"""The topics of a cluster."""

import re
from collections.abc import Mapping
from typing import Any

from covenant_stream.cli.kafka_connection import connection_of
from covenant_stream.kafka.cluster import Cluster

# Kafka's own topics, a schema registry's, a worker's changelog and a replay's ledger.
_INTERNAL = re.compile(r"__.*|_schemas|covenant-gate\..*\.claims|.+\.replayed")


def users_topics(settings: Mapping[str, Any]) -> list[str]:
    """`settings` are those of `cluster_flags`."""
    with Cluster(connection_of(settings)) as cluster:
        return [name for name in cluster.topic_names() if not _INTERNAL.fullmatch(name)]
