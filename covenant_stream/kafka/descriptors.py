"""Keeps a worker within its limit on open files. Past it, clients fail to connect and do not say why."""

import sys
from contextlib import suppress

from covenant_stream.errors import CovenantError

_FOR_THE_PROCESS = 192
"""The clients that routes share, those that they open while they start, and the HTTP port."""
_AMPLE = 1 << 16


def for_route(brokers: int) -> int:
    """Its consumer and its producer each keep a socket and a pipe for every broker."""
    return 10 + 6 * brokers


def require(for_routes: int, routes: int) -> None:
    """Raise the process's limit, or say how many it needs."""
    if sys.platform == "win32":
        return
    import resource

    needed = _FOR_THE_PROCESS + for_routes
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = sys.maxsize if hard == resource.RLIM_INFINITY else hard
    for wanted in (min(max(2 * needed, _AMPLE), most), min(needed, most)):
        if 0 <= soft < wanted:
            # macOS has a ceiling below the hard limit.
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if 0 <= soft < needed and routes > 1:
        raise CovenantError(
            f"{routes} routes need {needed} file descriptors, but the limit is {soft}: raise it with "
            f"`ulimit -n {needed}` or LimitNOFILE={needed}, or give some routes to another worker"
        )
