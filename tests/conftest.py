import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [
    f"tests.support.{path.stem}" for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))
]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["COVENANT_TRACEBACK"] = "1"


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("COVENANT_CORPUS")
    if not folder:
        pytest.skip("COVENANT_CORPUS does not name a folder of public test data")
    return Path(folder).resolve()
