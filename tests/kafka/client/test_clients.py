"""What every client is told, whichever command opens it."""

from covenant_stream.config.connection import Connection
from covenant_stream.kafka.client.clients import open_client

REFRESH, AGE = "topic.metadata.refresh.interval.ms", "metadata.max.age.ms"


def settings(properties=None, fixed=None):
    return open_client(Connection("127.0.0.1:1", properties or {}), dict, fixed=fixed)


def test_metadata_is_refreshed_often_and_outlives_an_outage():
    assert (settings()[REFRESH], settings()[AGE]) == (10_000, 900_000)


def test_a_users_refresh_interval_decides_the_age_too():
    chosen = settings({REFRESH: "3600000"})
    assert chosen[REFRESH] == "3600000"
    assert AGE not in chosen


def test_only_consumers_are_told_the_group_protocol():
    assert settings(fixed={"group.id": "any"})["group.protocol"] == "classic"
    assert "group.protocol" not in settings({"group.protocol": "classic"})
