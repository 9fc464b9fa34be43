"""`covenant check` on orders as CSV and Parquet, against pandera and dataframely on polars."""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import orders
from benchmarks.harness import COVENANT, in_turn, measure, print_row, require_same

PEERS = ("pandera", "dataframely")
SPOILED = {"order_id": "ORD-1", "amount_cents": -1, "currency": "BTC", "customer_email": "nobody"}


def write_tables(folder, stem, rows):
    text = pl.from_dicts(rows)
    paths = {"CSV": folder / f"{stem}.csv", "Parquet": folder / f"{stem}.parquet"}
    text.write_csv(paths["CSV"])
    typed = text.with_columns(pl.col("created_at").str.to_datetime(time_unit="us", time_zone="UTC"))
    typed.write_parquet(paths["Parquet"])
    return paths


def spoiled_orders():
    """Few enough for the report to name every bad row."""
    rows = list(orders.records(2000))
    for number, (name, value) in enumerate(SPOILED.items(), 1):
        rows[number * 333][name] = value
    return rows


def commands(path, contract, unique):
    rules = ["unique" if unique else "plain", orders.ID_PATTERN, orders.EMAIL_PATTERN, *orders.CURRENCIES]
    script = Path(__file__).with_name("peer_tables.py")
    ours = [*COVENANT, "check", path, "-c", contract, "--format", "json"]
    return [ours, *([sys.executable, script, peer, path, *rules] for peer in PEERS)]


def compare(contenders, outputs, workload, rounds):
    """Each one's best run, once they have all named the same bad rows."""
    runs = in_turn(
        [partial(measure, *pair) for pair in zip(contenders, [None] * 3, outputs, strict=True)], rounds
    )
    (report,), *theirs = (json.loads(output.read_text()) for output in outputs)
    for rows in theirs:
        require_same([sample["row"] for sample in report["samples"]], rows, workload)
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        outputs = [folder / f"{contender}.json" for contender in ("ours", *PEERS)]
        clean = write_tables(folder, "clean", list(orders.records(options.records)))
        spoiled = write_tables(folder, "spoiled", spoiled_orders())
        for unique in (False, True):
            contract = orders.contract_file(folder, unique)
            for form, path in clean.items():
                workload = f"check, orders as {form}" + (", unique" if unique else "")
                compare(commands(spoiled[form], contract, unique), outputs, workload, 1)
                ours, *peers = compare(commands(path, contract, unique), outputs, workload, options.rounds)
                best, peer = min(zip(peers, PEERS, strict=True))
                print_row(workload, f"{peer} on polars", ours, best)


if __name__ == "__main__":
    main()
