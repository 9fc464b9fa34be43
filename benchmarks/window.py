"""The uniqueness window alone: memory a key, memory once full, and the speed of claims and restores."""

import json
import random
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import measure, require_same
from covenant_stream.contract.model import UniqueWindow
from covenant_stream.engine.batch import Origins
from covenant_stream.unique.memory import MemoryWindow
from covenant_stream.unique.window import Claims, KeyColumn

DIGEST_SIZE = 16
KEYS = 5_000_000
BATCH = 4000
PARTITIONS = 4
START_MS = 1_700_000_000_000


def digests(total, size=BATCH):
    rng = random.Random(0)
    for first in range(0, total, size):
        yield first, rng.randbytes(size * DIGEST_SIZE)


def timed(step, arguments):
    """CPU seconds of each call, leaving out the making of its argument."""
    for argument in arguments:
        started = time.process_time()
        step(argument)
        yield time.process_time() - started


def summary(keys, total, seconds):
    return {"keys": keys, "rate": total / sum(seconds), "pause": max(seconds)}


def fill_window(total):
    window = MemoryWindow(UniqueWindow(max_keys=KEYS))

    def step(batch):
        first, data = batch
        origins = Origins(range(first, first + BATCH), START_MS + first)
        window.claim(Claims([KeyColumn("id", data, range(BATCH), True)], origins))
        window.commit()

    seconds = list(timed(step, digests(total)))
    return summary(window.keys, total, seconds)


def fill_set(total):
    held = set()

    def step(batch):
        data = batch[1]
        held.update([data[start:end] for start, end in pairwise(range(0, len(data) + 1, DIGEST_SIZE))])

    seconds = list(timed(step, digests(total)))
    return summary(len(held), total, seconds)


def changelog(total, size):
    """Entries of `size` claims, one partition after another, each covering the same span of time."""
    writer, share = MemoryWindow(UniqueWindow()), total // PARTITIONS
    for first, data in digests(total, 1000):
        partition, offset = divmod(first, share)
        origins = Origins(range(offset, offset + 1000), START_MS + offset, [partition] * 1000)
        writer.claim(Claims([KeyColumn("id", data, range(1000), True)], origins))
        yield writer.staged_entries(8 + 32 * size)
        writer.abort()


def restore(total, size):
    window = MemoryWindow(UniqueWindow(max_keys=KEYS))

    def step(entries):
        for entry in entries:
            window.restore(entry.partition, entry.data, START_MS + total)

    seconds = list(timed(step, changelog(total, size)))
    # The first commit after a restore puts the claims in order of time.
    seconds += timed(lambda _: window.commit(), [None])
    return summary(window.keys, total, seconds)


WORKLOADS = {work.__name__: work for work in (fill_window, fill_set, restore)}


def run(work, *numbers):
    """The workload's own figures, and the peak memory of a process that does only that."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "figures.json"
        command = [sys.executable, "-m", "benchmarks.window", work.__name__, *numbers]
        peak_mb = measure(command, stdout=output, exit_codes=(0,)).peak_mb
        return json.loads(output.read_text()), peak_mb


def main():
    _, start_mb = run(fill_window, BATCH)
    print(f"Start-up, with NumPy and one batch: {start_mb:.0f} MB. Bytes a key are peak memory above that.")
    for label, work, total, *rest in [
        ("window, 1 million keys", fill_window, 1_000_000),
        ("window, 5 million keys", fill_window, KEYS),
        ("Python set, 5 million keys", fill_set, KEYS),
        ("full window, after 10 million", fill_window, 2 * KEYS),
        ("full window, after 30 million", fill_window, 6 * KEYS),
        ("restore, 1000 claims an entry", restore, KEYS, 1000),
        ("restore, 10 claims an entry", restore, 1_000_000, 10),
        ("restore, 1 claim an entry", restore, 1_000_000, 1),
    ]:
        figures, peak_mb = run(work, total, *rest)
        require_same(figures["keys"], min(total, KEYS), label)
        print(
            f"{label:<32} {(peak_mb - start_mb) * 1e6 / figures['keys']:6.1f} bytes a key"
            f" {figures['rate'] / 1e6:6.2f} million keys a CPU second  longest step {figures['pause']:.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(WORKLOADS[sys.argv[1]](*map(int, sys.argv[2:]))))
    else:
        main()
