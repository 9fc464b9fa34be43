"""Fixtures for tests with a schema registry."""

import pytest


@pytest.fixture
def registry():
    """A loopback `Registry` of the test's own."""
    from tests.support.registry_server import Registry

    with Registry() as server:
        yield server


@pytest.fixture(scope="session")
def real_registry(kafka_jars, tmp_path_factory):
    """The URL of an Apicurio Registry that tests share."""
    from tests.support import registry_apicurio

    jar = registry_apicurio.fetch(kafka_jars.parent)
    with registry_apicurio.running(jar, tmp_path_factory.mktemp("registry")) as url:
        yield url
