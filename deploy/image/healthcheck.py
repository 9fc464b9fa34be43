"""The image's health check: asks /healthz at the address in COVENANT_HTTP."""

import os
import sys
from http.client import HTTPConnection, HTTPException

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


def problem(address: str) -> str | None:
    if address == "off":
        return None
    host, _, port = address.rpartition(":")
    try:
        # Unlike urllib, this client ignores proxy variables.
        connection = HTTPConnection(f"{_LOOPBACK_OF.get(host, host)}:{port}", timeout=8)
        connection.request("GET", "/healthz")
        reply = connection.getresponse()
        return None if reply.status == 200 else reply.read().decode(errors="replace")
    except (OSError, HTTPException) as error:
        return f"no answer on {address}: {error}"


if __name__ == "__main__":
    sys.exit(problem(os.environ["COVENANT_HTTP"]))
