"""The routes that a command other than the worker is about."""

from collections.abc import Mapping
from typing import Any

from covenant_stream.cli.worker_config import load_worker
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.route import Route


def chosen_routes(settings: Mapping[str, Any]) -> list[Route]:
    """Of a config file's routes, --from picks one."""
    routes = load_worker(settings).routes
    chosen = [route for route in routes if settings.get("from") in (None, route.raw)]
    if not chosen:
        known = ", ".join(route.raw for route in routes)
        raise CovenantError(f"{settings['config']} has no route from {settings['from']}; it has: {known}")
    return chosen
