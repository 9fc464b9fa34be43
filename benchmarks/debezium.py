"""The pipe gate on Debezium's JSON, beside a loop that gives each event's `after` to jsonschema-rs.

python -m benchmarks.debezium [RECORDS]
"""

import sys
import tempfile
from pathlib import Path

import orjson

from benchmarks import orders
from benchmarks.harness import COVENANT, digest, in_turn, measure, print_row, require_same

PEER = """
import sys, jsonschema_rs, orjson
is_valid = jsonschema_rs.validator_for(orjson.loads(sys.argv[1]), validate_formats=True).is_valid
def main():
    with open(0, "rb", buffering=1 << 18) as source, open(1, "wb", buffering=1 << 18) as sink:
        loads, write = orjson.loads, sink.write
        for line in source:
            if is_valid(loads(line)["after"]):
                write(line)
main()
"""


def event(number, order):
    """Every fourth is an update."""
    at, is_update = 1_767_225_600_000 + number, number % 4 == 3
    source = {"version": "3.0.0.Final", "connector": "postgresql", "name": "shop", "ts_ms": at}
    source |= {"snapshot": "false", "db": "shop", "schema": "public", "table": "orders", "lsn": number}
    before, operation = (order, "u") if is_update else (None, "c")
    return {"before": before, "after": order, "source": source, "op": operation, "ts_ms": at}


def main(count=500_000):
    with tempfile.TemporaryDirectory() as folder:
        events, ours, theirs = (Path(folder, name) for name in ("events", "ours", "theirs"))
        with events.open("wb") as file:
            file.writelines(orjson.dumps(event(*each)) + b"\n" for each in enumerate(orders.records(count)))
        gate = [*COVENANT, "gate", "-c", orders.contract_file(folder, False), "--envelope", "debezium"]
        peer = [sys.executable, "-c", PEER, orjson.dumps(orders.JSON_SCHEMA).decode()]
        runs = in_turn([lambda: measure(gate, events, ours), lambda: measure(peer, events, theirs)])
        require_same(digest(ours), digest(theirs), "events that pass")
        print_row("Debezium JSON", "orjson + jsonschema-rs", *runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
