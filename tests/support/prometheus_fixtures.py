import pytest


@pytest.fixture
def start_prometheus(tmp_path):
    """Starts a `Prometheus` on a config, such as `scraping(...)`. It ends with the test."""
    from tests.support.prometheus import Prometheus

    servers = []

    def start(config, flags=()):
        servers.append(Prometheus(tmp_path / f"prometheus-{len(servers)}", config, flags))
        return servers[-1].wait_ready()

    yield start
    for server in servers:
        server.kill()
