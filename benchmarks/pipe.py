"""The pipe gate and `check` on JSON lines, beside orjson with a JSON Schema validator."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import orders
from benchmarks.harness import COVENANT, ROOT, digest, in_turn, measure, print_row, require_same

RECORDS = 1_000_000
PEER = [sys.executable, ROOT / "benchmarks/peer_gate.py"]
WORKLOADS = ROOT / "benchmarks/workloads"


def gate_row(name, folder, data, contract, schema, library="jsonschema-rs", unique=None):
    ours_out, peer_out, dead = folder / "ours.out", folder / "peer.out", folder / "dead.ndjson"
    flags = ["--unique", unique] if unique else []

    def run(command, output):
        dead.unlink(missing_ok=True)
        return measure([*command, "--dlq", dead], data, output)

    ours, peer = in_turn(
        [
            partial(run, [*COVENANT, "gate", "-c", contract, *([] if unique else ["--no-unique"])], ours_out),
            partial(run, [*PEER, library, schema, *flags], peer_out),
        ]
    )
    require_same(digest(ours_out), digest(peer_out), name)
    print_row(name, f"orjson + {library}", ours, peer)


def check_row(name, folder, data, contract, schema):
    ours_out, peer_out = folder / "ours.out", folder / "peer.out"
    ours, peer = in_turn(
        [
            partial(measure, [*COVENANT, "check", data, "-c", contract, "--format", "json"], None, ours_out),
            partial(measure, [*PEER, "jsonschema-rs", schema, "--count"], data, peer_out),
        ]
    )
    (report,) = json.loads(ours_out.read_text())
    require_same((report["rows"], report["violations"]), (int(peer_out.read_text()), 0), name)
    print_row(name, "orjson + jsonschema-rs", ours, peer)


def orders_rows(folder):
    schema, data = folder / "orders.schema.json", folder / "orders.ndjson"
    schema.write_text(json.dumps(orders.JSON_SCHEMA))
    common = (folder, data, orders.contract_file(folder, unique=False), schema)
    orders.write_ndjson(data, RECORDS)
    gate_row("gate, orders clean", *common)
    gate_row("gate, orders clean", *common, library="fastjsonschema")
    check_row("check, orders clean", *common)
    gate_row("gate, orders with unique", folder, data, orders.CONTRACT, schema, unique="order_id")
    growth(folder, data, common[2])
    orders.write_ndjson(data, RECORDS, spaced=True)
    gate_row("gate, orders spaced", *common)
    check_row("check, orders spaced", *common)
    for name, options in [
        ("1% bad", {"bad_share": 0.01}),
        ("100% bad", {"bad_share": 1.0}),
        ("keys shuffled", {"shuffled": True}),
    ]:
        orders.write_ndjson(data, RECORDS, **options)
        gate_row(f"gate, orders {name}", *common)


def growth(folder, data, contract):
    """Ten times the records, and what a unique key costs above a start-up that has loaded the window."""
    large, first = folder / "large.ndjson", folder / "first.ndjson"
    with large.open("wb") as sink:
        for _ in range(10):
            with data.open("rb") as source:
                shutil.copyfileobj(source, sink)
    gate = partial(measure, [*COVENANT, "gate", "-c", contract])
    one, ten = in_turn([partial(gate, data), partial(gate, large)])
    large.unlink()
    print(f"  10 times the records: {ten.cpu_seconds / one.cpu_seconds:.1f} times the CPU,", end=" ")
    print(f"{ten.peak_mb:.0f} MB against {one.peak_mb:.0f} MB")
    orders.write_ndjson(first, 5000)
    start, full = (measure([*COVENANT, "gate", "-c", orders.CONTRACT], source) for source in (first, data))
    per_key = (full.peak_mb - start.peak_mb) * 1e6 / (RECORDS - 5000)
    print(f"  with unique: {per_key:.0f} bytes a key above a start-up of {start.peak_mb:.0f} MB", flush=True)


def corpus_rows(folder):
    if not (corpus := os.environ.get("COVENANT_CORPUS")):
        print("earthquakes and Zipkin spans skipped: COVENANT_CORPUS is not set")
        return
    for name, events, contract, copies in [
        ("earthquakes", "usgs-earthquakes", ROOT / "contracts/earthquakes.yaml", 200),
        ("zipkin", "zipkin-spans", WORKLOADS / "zipkin.yaml", 400),
    ]:
        data = folder / f"{name}.ndjson"
        data.write_bytes(Path(corpus, "events", f"{events}.ndjson").read_bytes() * copies)
        gate_row(f"gate, {name}", folder, data, contract, WORKLOADS / f"{name}.schema.json")


def main():
    with TemporaryDirectory() as folder:
        orders_rows(Path(folder))
        corpus_rows(Path(folder))


if __name__ == "__main__":
    main()
