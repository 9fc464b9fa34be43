"""Small inputs that expand to much work, each under a memory cap and with its counts checked."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import COVENANT, chosen_rows, measure, require_same
from benchmarks.shipments import contract_text
from tests.support.kafka_broker import Broker
from tests.support.kafka_client import Kafka
from tests.support.registry_events import framed_avro
from tests.support.registry_server import Registry

CAP_MB = 250


class Cases:
    def __init__(self, cleanup, size):
        self._cleanup, self._size, self._kafka = cleanup, size, None
        self._folder = Path(cleanup.enter_context(TemporaryDirectory()))
        self._data, self._stats, self._out = (
            self._folder / name for name in ("in.ndjson", "stats.json", "out")
        )

    def _run(self, name, command, fields, stdin=None):
        contract = self._folder / "contract.json"
        contract.write_text(contract_text({"wide": {"fields": fields}}))
        run = measure([*COVENANT, *command, "-c", contract], stdin, self._out, cap_mb=CAP_MB)
        print(f"{name:<12} {run.peak_mb:4.0f} MB {run.cpu_seconds:6.2f} s", flush=True)

    def _require_counts(self, name, wanted):
        """Records, blocked records and violations."""
        stats = json.loads(self._stats.read_text())
        require_same(
            (stats["records"], stats["blocked"], sum(each["count"] for each in stats["per_rule"])),
            wanted,
            name,
        )

    def _gate(self, name, text, fields, counts):
        self._data.write_bytes(text)
        self._run(name, ["gate", "--dlq", os.devnull, "--stats", self._stats], fields, self._data)
        self._require_counts(name, counts)

    def _worker(self, name, values, fields, counts, partitions=1, reading=(), **producing):
        if self._kafka is None:
            shared = os.environ.get("COVENANT_TEST_BROKERS")
            self._kafka = Kafka(
                shared or self._cleanup.enter_context(Broker(self._folder, heap="1g")).address
            )
        # The broker compresses what the worker writes, so that the benchmark needs little disk.
        small = {"compression.type": "zstd"}
        topics = self._kafka.route(partitions, valid=small, dead=small)
        producer = self._kafka.producer({"linger.ms": 200, "queue.buffering.max.messages": 0, **producing})
        for number, value in enumerate(values):
            producer.produce(topics.raw, value, partition=number % partitions)
        producer.flush()
        flags = ["--http", "127.0.0.1:0", "--exit-at-end", "--stats", self._stats]
        self._run(name, ["worker", *topics.flags, *flags, *reading], fields)
        self._require_counts(name, counts)
        for deletion in self._kafka.admin.delete_topics([topics.raw, topics.valid, topics.dead]).values():
            deletion.result()

    def pipe(self, name):
        """90 kB of `{}` lines under 200 required fields."""
        rows = int(30_000 * self._size)
        self._gate(name, b"{}\n" * rows, _required(200), (rows, rows, 200 * rows))

    def check(self, name):
        """The same lines, as a file."""
        self._data.write_bytes(b"{}\n" * (rows := int(30_000 * self._size)))
        self._run(name, ["check", self._data, "--format", "json"], _required(200))
        (report,) = json.loads(self._out.read_text())
        require_same((report["rows"], report["violations"]), (rows, 200 * rows), name)

    def huge_record(self, name):
        """One record of 16 MB, all `[]` items."""
        self._gate(name, b'{"a":[%b[]]}\n' % (b"[]," * 5_300_000), _STRINGS, (1, 1, 1))

    def most_values(self, name):
        """The most such items that a record may have."""
        self._gate(name, b'{"a":[%b[]]}\n' % (b"[]," * 999_997), _STRINGS, (1, 1, 999_998))

    def worker(self, name):
        """4,000 records with 2,000 violations each."""
        rows = int(4000 * self._size)
        self._worker(name, [b'{"a":[%b0]}' % (b"0," * 1999)] * rows, _STRINGS, (rows, rows, 2000 * rows))

    def zstd(self, name):
        """Clean records of 2 kB that compress well, in 64 partitions."""
        rows = int(200_000 * self._size)
        values = (
            b'{"a":["%b","%b"]}' % (os.urandom(100).hex().encode(), b"text " * 360) for _ in range(rows)
        )
        self._worker(name, values, _STRINGS, (rows, 0, 0), 64, **{"compression.type": "zstd"})

    def avro(self, name):
        """Two records of 900 kB, full of empty records: 14 million are refused, and 300,000 pass."""
        empty = {"type": "record", "name": "Empty", "fields": []}
        members = [{"name": "a", "type": {"type": "array", "items": empty}}, {"name": "b", "type": "string"}]
        schema = {"type": "record", "name": "Row", "fields": members}
        with Registry() as registry:
            values = [
                framed_avro(registry, schema, {"a": [{}] * count, "b": "x" * 900_000})
                for count in (14_000_000, 300_000)
            ]
            self._worker(name, values, _OBJECTS, (2, 1, 1), reading=["--schema-registry", registry.url])

    def protobuf(self, name):
        """20 records of 38 kB, whose empty messages fill with nearly a million defaults in each."""
        members = "".join(f"int32 f{number} = {number};" for number in range(1, 48))
        source = f'syntax = "proto3"; message Row {{ repeated Item a = 1; }} message Item {{ {members} }}'
        with Registry() as registry:
            values = [registry.add(source, "PROTOBUF") + b"\0" + b"\n\0" * 19_000] * 20
            self._worker(name, values, _OBJECTS, (20, 0, 0), reading=["--schema-registry", registry.url])


_STRINGS = {"a": {"type": "array", "items": {"type": "string"}}}
_OBJECTS = {"a": {"type": "array", "required": True, "items": {"type": "object"}}}


def _required(count):
    return {f"field_{number}": {"type": "string", "required": True} for number in range(count)}


ROWS = {
    "pipe": Cases.pipe,
    "check": Cases.check,
    "huge-record": Cases.huge_record,
    "most-values": Cases.most_values,
    "worker": Cases.worker,
    "zstd": Cases.zstd,
    "avro": Cases.avro,
    "protobuf": Cases.protobuf,
}


def main():
    if sys.platform != "linux":
        sys.exit("the memory cap needs Linux")
    options = chosen_rows(ROWS)
    with ExitStack() as cleanup:
        cases = Cases(cleanup, options.size)
        for name in options.rows:
            ROWS[name](cases, name)


if __name__ == "__main__":
    main()
