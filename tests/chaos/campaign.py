"""Sends events through three workers on real Kafka while things go wrong."""

import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from random import Random

from confluent_kafka import KafkaException

from tests.chaos import checker
from tests.support.cli import COVENANT
from tests.support.kafka_broker import run_tool
from tests.support.kafka_worker import Worker
from tests.support.tools import wait_for

WORKER = (*COVENANT, "worker")
BROKEN_WORKER = (sys.executable, "-m", "tests.chaos.broken_worker", "worker")
WORKER_FAULTS = ("kill", "freeze", "scale_down", "scale_up", "reload")
BROKER_FAULTS = ("restart_broker", "kill_broker")

_SESSION_SECONDS = 3
_ROUND_SECONDS = 1.5
_PROPERTIES = {
    "session.timeout.ms": _SESSION_SECONDS * 1000,
    "heartbeat.interval.ms": 300,
    "transaction.timeout.ms": 5000,
}
_CONTRACT = """
covenant: 1
id: chaos
version: 1.0.{edit}
models:
  event:
    fields:
      id: {{type: string, required: true, unique: true}}
      serial: {{type: integer, required: true}}
      amount: {{type: integer, required: true, min: 0, max: {most}}}
"""


class Campaign:
    """`broker` is needed only for faults of the broker."""

    def __init__(self, kafka, folder, delivery, seed=1, broker=None, command=WORKER, report=print):
        self._kafka, self._folder, self._broker = kafka, folder, broker
        self._delivery, self._command, self._report = delivery, command, report
        self._random, self._events = Random(seed), Random(seed)
        self._topics = kafka.route(6)
        self._contract = folder / "chaos.yaml"
        self._contract.write_text(_CONTRACT.format(edit=0, most=1000))
        self._open_producer()
        self._workers = []
        self._started = self._sent = self._dropped = 0
        self._problems = Counter()

    def run(self, records, faults, count_with_java=False):
        """What went wrong, by kind."""
        try:
            for _ in range(3):
                self.scale_up()
            for number, fault in enumerate(faults, start=1):
                self._round(fault, records * number // len(faults))
                self._report(f"fault {number}/{len(faults)}: {fault}; {self._sent} records sent")
            self._catch_up(self._sent)
            while self._workers:
                self._stop(self._workers.pop())
        finally:
            for worker in self._workers:
                worker.kill()
        return +self._problems + self._check(count_with_java)

    def kill(self):
        self._take_worker().kill()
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
        self._stop(self._take_worker())

    def scale_up(self):
        self._started += 1
        properties = [part for name, value in _PROPERTIES.items() for part in ("-X", f"{name}={value}")]
        arguments = ["-c", self._contract, *self._topics.flags, "--delivery", self._delivery, *properties]
        log = self._folder / f"{self._delivery}-{self._started}.log"
        self._workers.append(Worker(arguments, log, command=self._command))
        self._workers[-1].wait_logged("enforcing")

    def reload(self):
        """A broken file first, then an edit that changes no verdict."""
        self._contract.write_text("covenant: [")
        for worker in self._workers:
            worker.process.send_signal(signal.SIGHUP)
        time.sleep(0.3)
        self._contract.write_text(_CONTRACT.format(edit=self._sent, most=1000 + self._sent))

    def restart_broker(self):
        self._broker.restart()

    def kill_broker(self):
        self._broker.kill()
        self._broker.start()

    def _round(self, fault, total):
        """The fault strikes while records flow, and the next waits until the workers have got over it."""
        feeder = threading.Thread(target=self._feed, args=(total,))
        feeder.start()
        time.sleep(self._random.uniform(0.3, 0.8) * _ROUND_SECONDS)
        sent_before_it = self._sent
        getattr(self, fault)()
        feeder.join()
        self._deliver()
        self._catch_up(sent_before_it)

    def _feed(self, total):
        first = self._sent
        for tick in range(1, 51):
            for serial in range(self._sent, first + (total - first) * tick // 50):
                self._send(serial + self._dropped)
                self._sent = serial + 1
            self._producer.poll(0)
            time.sleep(_ROUND_SECONDS / 50)

    def _send(self, serial):
        chance = self._events.random()
        recent, any_earlier = max(serial - self._events.randint(1, 50), 0), self._events.randint(0, serial)
        identity = b"event-%d" % (recent if chance < 0.02 else any_earlier if chance < 0.05 else serial)
        amount = -1 if self._events.random() < 0.03 else serial % 1000
        value = b'{"id":"%s","serial":%d,"amount":%d}' % (identity, serial, amount)
        self._producer.produce(self._topics.raw, value, identity)

    def _open_producer(self):
        self._undelivered = undelivered = []
        reports = {"delivery.report.only.error": True, "on_delivery": lambda *why: undelivered.append(why)}
        self._producer = self._kafka.producer({**reports, "queue.buffering.max.messages": 2_000_000})

    def _deliver(self):
        """A broker's orderly stop can strand our producer too. New events make up for those it held."""
        if self._producer.flush(20):
            self._producer.purge()
            self._open_producer()
            topic = self._topics.raw
            missing = self._sent - sum(self._kafka.end(topic, each) for each in self._kafka.partitions(topic))
            self._report(f"the sender was stranded; {missing} new events replace its last ones")
            for _ in range(missing):
                self._send(self._sent + self._dropped)
                self._dropped += 1
            assert self._producer.flush(120) == 0
        assert not self._undelivered, self._undelivered[0]

    def _catch_up(self, count):
        def committed():
            for worker in self._workers:
                assert worker.process.poll() is None, f"a worker exited by itself:\n{worker.log}"
            with suppress(KafkaException):
                return sum(self._kafka.committed(self._topics).values()) >= count

        wait_for(committed, f"{count} records to be committed", seconds=240)

    def _take_worker(self):
        return self._workers.pop(self._random.randrange(len(self._workers)))

    def _stop(self, worker):
        self._problems["drains that failed"] += worker.stop() != 0

    def _check(self, count_with_java):
        topics, exactly_once = self._topics, self._delivery == "exactly-once"
        raw, valid, dead = (self._read(topic) for topic in (topics.raw, topics.valid, topics.dead))
        self._report(f"{self._delivery}: {len(raw)} raw, {len(valid)} validated, {len(dead)} dead letters")
        assert len(raw) == self._sent
        problems = checker.check(raw, valid, dead, exactly_once)
        if count_with_java:
            counted = self._count_with_java(len(valid) + len(dead))
            self._report(f"Kafka's console consumer counts {counted}")
            problems["counted differently in Java"] = abs(counted - len(valid) - len(dead))
        return +problems

    def _read(self, topic):
        """A killed worker's last transaction hides later records until the broker has timed it out."""
        for partition in self._kafka.partitions(topic):
            end = self._kafka.end(topic, partition)
            wait_for(
                lambda n=partition, end=end: self._kafka.end(topic, n, "read_committed") >= end, "stability"
            )
        return [
            checker.Record(each.partition(), each.offset(), each.key(), each.value(), each.timestamp()[1])
            for each in self._kafka.read(topic)
        ]

    def _count_with_java(self, expected):
        """The tool stops after a silence, which a busy machine can cause too soon: hence two tries."""
        for silence_ms in (4000, 30_000):
            printed = run_tool(
                "org.apache.kafka.tools.consumer.ConsoleConsumer",
                *("--bootstrap-server", self._kafka.address, "--from-beginning", "--timeout-ms", silence_ms),
                *(
                    "--include",
                    f"{self._topics.valid}|{self._topics.dead}",
                    "--isolation-level",
                    "read_committed",
                ),
                seconds=600,
            )
            if (counted := printed.count(b"\n")) >= expected:
                break
        return counted
