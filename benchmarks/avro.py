"""Judging framed Avro orders, beside a loop that only decodes them with fastavro.

python -m benchmarks.avro [RECORDS]
"""

import io
import resource
import sys
import tempfile
import time
from datetime import datetime

import fastavro

from benchmarks import orders
from benchmarks.harness import Run, in_turn, print_row, require_same
from covenant_stream.cli.tuning import collect_seldom, tune_for_throughput
from covenant_stream.clock import now_ms
from covenant_stream.config.gate import GateOptions
from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.gate.gate import Gate
from tests.support.registry_server import Registry

BATCH = 1000
SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "order_id", "type": "string"},
        {"name": "amount_cents", "type": "long"},
        {"name": "currency", "type": {"type": "enum", "name": "Currency", "symbols": orders.CURRENCIES}},
        {"name": "customer_email", "type": ["null", "string"]},
        {"name": "created_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
PARSED = fastavro.parse_schema(SCHEMA)


def framed(prefix, order):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(
        buffer, PARSED, order | {"created_at": datetime.fromisoformat(order["created_at"])}
    )
    return prefix + buffer.getvalue()


def decode_all(payloads):
    read = fastavro.schemaless_reader
    for payload in payloads:
        read(io.BytesIO(payload[5:]), PARSED)


def judge_all(options, payloads):
    gate, passed = Gate(options), 0
    for start in range(0, len(payloads), BATCH):
        values = payloads[start : start + BATCH]
        origins = Origins(range(start, start + len(values)), now_ms())
        outcome = gate.judge(Batch(values, origins, [None] * len(values)))
        gate.commit()
        passed += outcome.count - len(outcome.verdicts)
    require_same(passed, len(payloads), "orders that pass")


def timed(work, *arguments):
    """Both sides run in this process, so they share its peak memory."""
    cpu, wall = time.process_time(), time.perf_counter()
    work(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Run(time.process_time() - cpu, time.perf_counter() - wall, peak)


def compare(workload, options, payloads):
    runs = in_turn([lambda: timed(judge_all, options, payloads), lambda: timed(decode_all, payloads)])
    print_row(workload, "fastavro, decoding only", *runs)


def main(count=200_000):
    with Registry() as registry, tempfile.TemporaryDirectory() as folder:
        prefix = registry.add(SCHEMA)
        payloads = [framed(prefix, order) for order in orders.records(count)]
        # As the commands do. It holds for the peer too.
        collect_seldom()
        tune_for_throughput()
        for unique in (False, True):
            options = GateOptions(contract=orders.contract_file(folder, unique), schema_registry=registry.url)
            compare("Avro orders" + ", with unique" * unique, options, payloads)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
