"""The long campaign: `make fuzz`."""

import argparse
from collections import Counter
from functools import partial
from itertools import count, islice
from multiprocessing import Pool

from tests.fuzz.compare import compare


def main():
    parser = argparse.ArgumentParser(description="Hold the fast path to the exact judge.")
    parser.add_argument("--records", type=int, default=20_000_000)
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--batches", type=int, default=24, help="of 100 records, for each contract")
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    totals, seeds = Counter(), count(arguments.first_seed)
    with Pool(arguments.processes) as pool:
        while totals["records"] < arguments.records:
            for counts in pool.imap_unordered(
                partial(compare, batches=arguments.batches), list(islice(seeds, 200))
            ):
                totals.update(counts, contracts=1)
            print(
                ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in totals.items()),
                flush=True,
            )
    print("No disagreement.")


if __name__ == "__main__":
    main()
