"""A route's workers, and what can happen to them."""

import signal
import sys
import time

from tests.support.cli import COVENANT
from tests.support.kafka_worker import Worker
from tests.support.tools import wait_for

WORKER = (*COVENANT, "worker")
BROKEN_WORKER = (sys.executable, "-m", "tests.chaos.broken_worker", "worker")
WORKER_FAULTS = ("kill", "freeze", "scale_down", "scale_up", "reload")
CLIENT_ID = "chaos-worker"

_SESSION_SECONDS = 3
_PROPERTIES = {
    "client.id": CLIENT_ID,
    "session.timeout.ms": _SESSION_SECONDS * 1000,
    "heartbeat.interval.ms": 300,
    "transaction.timeout.ms": 5000,
}
_CONTRACT = """
covenant: 1
id: chaos
version: 1.0.{edit}
policy:
  unique_window: {{max_keys: 100000000}}
models:
  event:
    fields:
      id: {{type: string, required: true, unique: true}}
      serial: {{type: integer, required: true}}
      amount: {{type: integer, required: true, min: 0, max: {most}}}
      filler: {{type: string}}
"""


class Fleet:
    """`fail` is told the kind and the details of each thing that a worker does wrong."""

    def __init__(self, topics, delivery, folder, command, random, fail):
        self._delivery, self._folder, self._command = delivery, folder, command
        self._random, self._fail = random, fail
        self._contract = folder / "chaos.yaml"
        self._contract.write_text(_CONTRACT.format(edit=0, most=1000))
        self._arguments = ["-c", self._contract, *topics.flags, "--create-topics", "--delivery", delivery]
        self._arguments += [part for name, value in _PROPERTIES.items() for part in ("-X", f"{name}={value}")]
        self._workers = []
        self._started = self._edits = 0

    def kill(self):
        worker = self._workers.pop(self._random.randrange(len(self._workers)))
        worker.kill()
        if worker.process.returncode != -signal.SIGKILL:
            self._blame("workers that exited by themselves", worker)
        self.scale_up()

    def freeze(self):
        """For longer than the session, and sometimes than the transaction."""
        process = self._random.choice(self._workers).process
        process.send_signal(signal.SIGSTOP)
        time.sleep(_SESSION_SECONDS + self._random.uniform(0.5, 4))
        process.send_signal(signal.SIGCONT)

    def scale_down(self):
        if len(self._workers) == 1:
            self.scale_up()
        self._drain_one()

    def scale_up(self, count=1):
        for _ in range(count):
            self._started += 1
            log = self._folder / f"{self._delivery}-{self._started}.log"
            self._workers.append(Worker(self._arguments, log, command=self._command))
        wait_for(
            lambda: all(_exited(each) or "enforcing" in each.log for each in self._workers[-count:]),
            "the workers to start",
            seconds=120,
        )

    def reload(self):
        """A broken file first, then an edit that changes no verdict."""
        self._contract.write_text("covenant: [")
        for worker in self._workers:
            worker.process.send_signal(signal.SIGHUP)
        time.sleep(0.3)
        self._edits += 1
        self._contract.write_text(_CONTRACT.format(edit=self._edits, most=1000 + self._edits))

    def replace_exited(self):
        """An exit fails the campaign, which goes on to show what else is wrong."""
        for worker in list(filter(_exited, self._workers)):
            self._blame("workers that exited by themselves", worker)
            self._workers.remove(worker)
            self.scale_up()

    def drain(self):
        while self._workers:
            self._drain_one()

    def close(self):
        for worker in self._workers:
            worker.kill()

    def _drain_one(self):
        worker = self._random.choice(self._workers)
        if _exited(worker):
            self._blame("workers that exited by themselves", worker)
        elif worker.stop() != 0:
            self._blame("drains that failed", worker)
        self._workers.remove(worker)

    def _blame(self, kind, worker):
        self._fail(kind, f"exit code {worker.process.returncode}, after:\n{worker.log[-1500:]}")


def _exited(worker):
    return worker.process.poll() is not None
