"""One process, any number of routes, each on a thread of its own."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from covenant_stream.config.route import Route, check_together
from covenant_stream.errors import CovenantError
from covenant_stream.gate.signals import Signals
from covenant_stream.kafka.metrics import RouteMetrics, WorkerMetrics
from covenant_stream.kafka.runner import RouteRunner
from covenant_stream.observe.endpoints import serve
from covenant_stream.observe.health import Health
from covenant_stream.observe.metrics import Metrics
from covenant_stream.observe.stats import StatsFile, Totals

log = logging.getLogger(__name__)

DRAIN_SECONDS = 25.0
"""Within the 30 seconds that Kubernetes allows by default."""


def run_routes(routes: Sequence[Route], http: tuple[str, int] | None, signals: Signals) -> list[Totals]:
    """Until a signal, or the end with `exit_at_end`. A route that cannot go on stops them all."""
    metrics, health = Metrics(), Health()
    worker_metrics = WorkerMetrics(metrics.registry)
    totals = [Totals() for _ in routes]
    runners = []
    for route, total in zip(routes, totals, strict=True):
        observers = [metrics.observer(route.raw), total, *([StatsFile(route.stats)] if route.stats else [])]
        probe = health.probe(route.raw)
        runners.append(RouteRunner(route, observers, RouteMetrics(worker_metrics, route.raw, probe), probe))
    check_together(routes, [runner.group for runner in runners])
    with ExitStack() as cleanup:
        if http is not None:
            server = cleanup.enter_context(closing(serve(http, metrics.registry, health)))
            log.info("serving %s/metrics, /healthz and /readyz", server.url)
        Supervisor(runners, signals).run()
    return totals


class Supervisor:
    """Owns a thread for each route. `run` starts them once all are checked, and drains them on a stop."""

    def __init__(self, runners: Sequence[RouteRunner], signals: Signals) -> None:
        self._signals = signals
        self._failures: list[Exception] = []
        self._all_checked = threading.Barrier(len(runners))
        self._threads = [
            threading.Thread(target=self._drive, args=(runner,), name=runner.route.raw, daemon=True)
            for runner in runners
        ]

    def run(self) -> None:
        for thread in self._threads:
            thread.start()
        while (busy := self._busy()) and not self._stopping():
            busy[0].join(0.1)
        deadline = time.monotonic() + DRAIN_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if self._failures:
            raise self._failures[0]
        if busy := self._busy():
            raise CovenantError(
                f"{busy[0].name}: stopped without finishing the drain in {DRAIN_SECONDS:.0f} s. "
                "Nothing is lost: what was not committed will be read again"
            )
        log.info("stopped")

    def _busy(self) -> list[threading.Thread]:
        return [thread for thread in self._threads if thread.is_alive()]

    def _stopping(self) -> bool:
        return self._signals.stopping or bool(self._failures)

    def _drive(self, runner: RouteRunner) -> None:
        for phase in (partial(self._check_and_run, runner), runner.close):
            try:
                phase()
            except Exception as failure:  # noqa: BLE001 - the main thread raises it
                self._failures.append(failure)
                self._all_checked.abort()

    def _check_and_run(self, runner: RouteRunner) -> None:
        runner.check()
        with suppress(threading.BrokenBarrierError):
            self._all_checked.wait()
            runner.run(self._signals, self._stopping)
