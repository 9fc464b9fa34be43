"""Runs the same generated records through a judge with the fast path and one without."""

import random
from collections import Counter
from unittest import mock

from covenant_stream.contract.loading import lint_contract
from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.engine.fast import prover
from covenant_stream.engine.judge import Judge
from covenant_stream.unique.keys import claim_keys, unique_keys
from covenant_stream.unique.memory import MemoryWindow
from tests.fuzz import generate
from tests.support.judging import judge_lines

BATCH = 100


class _Claiming:
    """Leaves its claims staged, so that they can be committed or aborted."""

    def __init__(self, judge, window):
        self._judge, self._window = judge, window
        self._keys = [] if window is None else unique_keys(judge)

    def judge(self, batch):
        judgement = self._judge.examine(batch)
        claim_keys(self._keys, judgement, self._window)
        return judgement.outcome()


def contract_and_records(chance):
    """A generated contract that lints clean, and a function that writes records near it."""
    contract = None
    while contract is None:
        model, make = generate.fields(chance)
        document = {"covenant": 1, "id": "fuzz", "version": "1.0.0", "models": {"fuzz": model}}
        if chance.random() < 0.2:
            tag, models, make = generate.tagged(chance, 0)
            document |= {"select": {"field": tag}, "models": dict(zip("ab", models, strict=True))}
        contract, _ = lint_contract(generate.write(document), "generated")
    style = chance.choice([(",", ":"), (", ", ": "), (" , ", " : ")])
    ascii_only = chance.random() < 0.5
    return contract, lambda: generate.write(make(), *style, ascii_only).encode()


def compare(seed, batches):
    """Counts of what was tried. Raises `AssertionError` at the first disagreement."""
    chance = random.Random(seed)
    contract, record = contract_and_records(chance)
    windows = [MemoryWindow(contract.policy.unique_window) if chance.random() < 0.8 else None]
    windows.append(windows[0] and MemoryWindow(contract.policy.unique_window))
    fast, exact = (
        _Claiming(Judge(contract, fast_path=on), window)
        for window, on in zip(windows, (True, False), strict=True)
    )
    seeds = [record() for _ in range(3 * BATCH)]
    broken = {verdict.index for verdict in _judge(Judge(contract, fast_path=False), seeds, 0).verdicts}
    clean = [payload for index, payload in enumerate(seeds) if index not in broken] or seeds
    counts, row = Counter(), 0
    # Without this, a stream so full of misses would soon rest the fast path.
    with mock.patch.object(prover, "_MISS_COST", 0):
        for number in range(batches):
            mutated = number % 4 != 0
            payloads = [_mutated(chance, clean) if mutated else record() for _ in range(BATCH)]
            if number < 2:
                payloads = chance.choices(clean, k=BATCH)
            if chance.random() < 0.5:
                run = b"\n".join(payloads) + b"\n"
                (got, got_lines), (wanted, wanted_lines) = (
                    judge_lines(judge, run, row, 0) for judge in (fast, exact)
                )
            else:
                payloads[chance.randrange(BATCH)] = chance.choice([None, b"", payloads[0]])
                got, wanted = (_judge(judge, payloads, row) for judge in (fast, exact))
                got_lines = wanted_lines = None
            differing = (
                [
                    one
                    for one in got.verdicts + wanted.verdicts
                    if (one in got.verdicts) != (one in wanted.verdicts)
                ]
                if got.verdicts != wanted.verdicts
                else []
            )
            assert not differing, f"seed {seed}: {differing[0]}\n{contract.text}"
            assert (got.count, got.tombstones, got_lines) == (
                wanted.count,
                wanted.tombstones,
                wanted_lines,
            ), seed
            assert wanted.proved == 0
            row += got.count
            counts.update(records=got.count, proved=got.proved, violating=len(got.verdicts))
            counts.update(proved_after_mutation=got.proved if mutated and number > 1 else 0)
            for window in filter(None, windows):
                window.commit() if number % 3 == 0 else window.abort()
    return counts


def _judge(judge, payloads, row):
    return judge.judge(Batch(payloads, Origins(range(row, row + len(payloads)), 0)))


def _mutated(chance, clean):
    data = generate.mutate(chance, chance.choice(clean))
    return generate.mutate(chance, data) if chance.random() < 0.2 else data
