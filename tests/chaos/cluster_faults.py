"""What can happen to a cluster of three brokers. Each fault leaves it whole again."""

import time

from tests.chaos.fleet import CLIENT_ID
from tests.support.kafka_broker import run_tool

CLUSTER_FAULTS = (
    "kill_raw_leader",
    "kill_validated_leader",
    "kill_changelog_leader",
    "kill_group_coordinator",
    "kill_transaction_coordinator",
    "lose_minimum_isr",
    "rolling_restart",
    "restart_cluster",
    "kill_cluster",
    "quota",
    "add_partitions",
)

_OUTAGE_SECONDS = 20
"""Longer than a worker waits for a write, a commit or a transaction."""
_QUOTA_BYTES_A_SECOND = 256 * 1024
_BURST_RECORDS, _BURST_RECORD_BYTES = 20_000, 1000


class ClusterFaults:
    def __init__(self, cluster, campaign, random):
        self._cluster, self._campaign, self._random = cluster, campaign, random
        self._topics = campaign.topics

    def kill_raw_leader(self):
        self._lose(self._a_leader(self._topics.raw))

    def kill_validated_leader(self):
        self._lose(self._a_leader(self._topics.valid))

    def kill_changelog_leader(self):
        self._lose(self._a_leader(self._campaign.changelog))

    def kill_group_coordinator(self):
        self._lose(self._cluster.group_coordinator())

    def kill_transaction_coordinator(self):
        self._lose(self._cluster.transaction_coordinator())

    def lose_minimum_isr(self):
        for broker in self._random.sample(list(self._cluster.brokers.values()), 2):
            broker.kill()
        time.sleep(_OUTAGE_SECONDS)
        self._cluster.start()

    def rolling_restart(self):
        for broker in self._cluster.brokers.values():
            self._cluster.wait_in_sync()
            broker.restart()

    def restart_cluster(self):
        for broker in self._cluster.brokers.values():
            broker.stop()
        self._cluster.start()

    def kill_cluster(self):
        for broker in self._cluster.brokers.values():
            broker.kill()
        self._cluster.start()

    def quota(self):
        """A burst must get through while the quota holds, as lifting it would free any worker."""
        self._configure_workers("--add-config", f"producer_byte_rate={_QUOTA_BYTES_A_SECOND}")
        self._campaign.sender.burst(_BURST_RECORDS, _BURST_RECORD_BYTES)
        # Each broker grants the quota, and the leaders are spread evenly.
        rate = _QUOTA_BYTES_A_SECOND * len(self._cluster.brokers)
        self._campaign.expect_flow("under the quota", excused=_BURST_RECORDS * _BURST_RECORD_BYTES / rate)
        self._configure_workers("--delete-config", "producer_byte_rate")

    def add_partitions(self):
        """To the raw topic alone: the route's other topics are the workers' business."""
        raw, cluster = self._topics.raw, self._cluster
        count = len(cluster.partitions(raw)) + 3
        self._campaign.note_resize()
        cluster.grow(raw, count)
        self._campaign.sender.spread_over(count)

    def _a_leader(self, topic):
        return self._cluster.leader(topic, self._random.choice(sorted(self._cluster.partitions(topic))))

    def _lose(self, number):
        """Two brokers are enough, so the route must not wait for the third."""
        self._cluster.brokers[number].kill()
        self._campaign.expect_flow(f"without broker {number}")
        self._cluster.start()

    def _configure_workers(self, *change):
        workers = ("--entity-type", "clients", "--entity-name", CLIENT_ID)
        server = ("--bootstrap-server", self._cluster.address)
        run_tool("kafka.admin.ConfigCommand", *server, "--alter", *workers, *change)
