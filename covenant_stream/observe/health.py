"""Whether each loop is turning, and what it is waiting for."""

import time

STALL_SECONDS = 60.0


class Probe:
    """One loop's side of the health checks."""

    def __init__(self) -> None:
        self.last_beat = time.monotonic()
        self.waiting_for: str | None = "starting"
        """Why the loop is not ready; None when it is."""

    def beat(self) -> None:
        self.last_beat = time.monotonic()


class Health:
    """Answers /healthz and /readyz. It owns a `Probe` for each loop, and reads them from another thread."""

    def __init__(self, stall_seconds: float = STALL_SECONDS) -> None:
        self._stall_seconds = stall_seconds
        self._probes: dict[str, Probe] = {}

    def probe(self, name: str) -> Probe:
        return self._probes.setdefault(name, Probe())

    def stalled(self) -> list[str]:
        now = time.monotonic()
        return [
            f"{name}: the loop last turned {now - probe.last_beat:.0f} s ago"
            for name, probe in list(self._probes.items())
            if now - probe.last_beat > self._stall_seconds
        ]

    def not_ready(self) -> list[str]:
        probes = list(self._probes.items())
        if not probes:
            return ["starting"]
        return self.stalled() + [
            f"{name}: {reason}" for name, probe in probes if (reason := probe.waiting_for)
        ]
