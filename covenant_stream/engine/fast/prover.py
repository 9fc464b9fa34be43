"""Proves runs of records clean with one DFA pass over their bytes.

A proof is never wrong, but often missing: whatever is not proved goes to the exact check.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import re2

from covenant_stream.contract.model import Model, Steps
from covenant_stream.engine.fast.grammar import expanded_size
from covenant_stream.engine.fast.layouts import LayoutTooLargeError, Object
from covenant_stream.engine.fast.projection import Projector
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.reading import FEW_VALUES_BYTES, occurrences, read_json

_DFA_BYTES = 32 * 1024 * 1024
_MOST_EXPANDED_SIZE = 150_000
"""Compiling this much takes RE2 about 40 MB for a moment."""
_SAMPLE_RECORDS = 256
_FEW_FIELDS, _RECORDS_PER_FIELD = 200, 100
"""The automaton of a model with more fields is so slow to build that only a long run repays it."""
_MISS_COST = 3
"""A miss wastes about what proving this many records saves."""
_BUDGET_RANGE = (-64, 1024)
_BACK_OFF_RANGE = (1024, 256 * 1024)
_RAW_VALUES = {
    "string": rb'"([^"]*+)',
    "date": rb'"([^"]*+)',
    "uuid": rb'"([^"]*+)',
    "integer": rb"([-0-9]++)",
}


@dataclass(slots=True)
class TextProof:
    text: bytes
    count: int
    projector: Projector
    unproved: list[int] = field(default_factory=list)
    runs: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Each run of proved lines: its first index, its count, and its start and end in `text`."""

    def project(self, exact_digits: bool) -> list[Any]:
        """For each proved line a record with the projector's fields, and None for the others."""
        records: list[Any] = []
        text = memoryview(self.text)
        for index, _, start, end in self.runs:
            records += [None] * (index - len(records))
            records += self.projector.read(text[start:end], exact_digits)
        records += [None] * (self.count - len(records))
        return records

    def spellings(self, steps: Steps) -> list[bytes | None] | None:
        """Each proved line's raw value of a `unique` field. Other fields may be spelt in several ways."""
        name, last = steps[-1]
        always_present = all(step.required and not step.nullable for _, step in steps)
        readable = last.unique and always_present and last.type in _RAW_VALUES and not last.whole_floats
        # Where other rules have the records projected, one more field there costs less than a search.
        if self.projector.names or not (readable and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
            return None
        find = re.compile(b'"%b" *+: *+%b' % (re.escape(name.encode()), _RAW_VALUES[last.type])).findall
        keys: list[bytes | None] = []
        for index, count, start, end in self.runs:
            found = find(self.text, start, end)
            # Every proved line has the key, so any extra find is another field of the same name.
            if len(found) != count:
                return None
            keys += [None] * (index - len(keys))
            keys += found
        keys += [None] * (self.count - len(keys))
        return keys


class Prover:
    """The `Accelerator` for JSON text. It learns from clean records how producers lay them out, such as
    the order of their keys, and compiles a regular expression that only clean records in that layout match.

    Each proved record earns budget and each miss spends some. With none left it backs off, and lets so many
    records go straight to the exact check.
    """

    def __init__(self, model: Model) -> None:
        self._root = root = model.root
        self._projector = Projector(root)
        self._layers: list[Any] = []
        self._misses_until_sample: float = _RECORDS_PER_FIELD * (root.size - _FEW_FIELDS)
        self._budget = 0
        self._back_off = 0
        self._next_back_off = _BACK_OFF_RANGE[0]

    @cached_property
    def _layout(self) -> Object:
        return Object(self._root)

    def prove(self, rows: Any) -> TextProof | None:
        if not self._layers or self._back_off > 0:
            return None
        if isinstance(rows.batch, Lines):
            return self._prove(rows.batch.text, rows.count)
        payloads = rows.batch.payloads
        with suppress(TypeError):
            text = b"\n".join([*payloads, b""])
            if occurrences(b"\n", text) == rows.count:
                return self._prove(text, rows.count)
        # A tombstone, or a line break inside a payload, must not shift the lines: a blank stands in for it.
        lines = [(payload or b"").rstrip(b"\r\n") for payload in payloads]
        plain = (
            b"" if b"\n" in line or len(line) + 2 < len(whole or b"") else line
            for line, whole in zip(lines, payloads, strict=True)
        )
        return self._prove(b"\n".join([*plain, b""]), rows.count)

    def learn(self, rows: Any, bad: Collection[int]) -> None:
        self._back_off -= len(rows.unproved)
        self._misses_until_sample -= len(rows.unproved)
        if self._misses_until_sample > 0 or len(bad) == len(rows.unproved):
            return
        clean = (rows.batch.payloads[index] for index in rows.unproved if index not in bad)
        if not (sample := list(islice(filter(None, clean), _SAMPLE_RECORDS))):
            return
        if sum(self._layout.learn(read_json(payload, exact_digits=False)) for payload in sample):
            self._rebuild()
        else:
            self._misses_until_sample = 64 * len(sample)

    def _rebuild(self) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.longest_match = options.never_capture = True
        options.log_errors = False
        options.max_mem = _DFA_BYTES
        try:
            records = [self._layout.expression(layer) for layer in range(self._layout.layers)]
            if sum(expanded_size(record or "") for record in records) > _MOST_EXPANDED_SIZE:
                raise LayoutTooLargeError
            if None not in records:
                self._layers = [
                    re2.compile(rf"(?: *{record}[ \r]*\n)*".encode(), options) for record in records
                ]
                # The module's cache would keep every superseded automaton alive.
                re2.purge()
                self._back_off = 0
        except (LayoutTooLargeError, re2.error):
            self._misses_until_sample = float("inf")
        else:
            # Compiling again must wait until the misses have cost as much as it does.
            self._misses_until_sample = sum(len(record or "") for record in records) // 8

    def _prove(self, text: bytes, total: int) -> TextProof | None:
        # A line this long could be over the limits on a record, which the expression does not know.
        if len(text) > FEW_VALUES_BYTES and max(map(len, text.split(b"\n"))) > FEW_VALUES_BYTES:
            return None
        proof, size = TextProof(text, total, self._projector), len(text)
        reaches = [-1] * len(self._layers)
        start = index = 0
        while start < size and self._budget >= _BUDGET_RANGE[0]:
            for number, layer in enumerate(self._layers):
                if reaches[number] < start:
                    reaches[number] = layer.match(text, start).end()
            end = min(reaches)
            if end > start:
                count = total - index if end == size else occurrences(b"\n", text[start:end])
                proof.runs.append((index, count, start, end))
                index += count
                self._budget = min(self._budget + count, _BUDGET_RANGE[1])
            if end < size:
                proof.unproved.append(index)
                index += 1
                end = text.index(b"\n", end) + 1
                self._budget -= _MISS_COST
            start = end
        proof.unproved += range(index, proof.count)
        self._pace()
        return proof

    def _pace(self) -> None:
        """Back off when the budget is spent, for twice as many records each time."""
        if self._budget < _BUDGET_RANGE[0]:
            self._budget, self._back_off = 0, self._next_back_off
            self._next_back_off = min(2 * self._next_back_off, _BACK_OFF_RANGE[1])
        elif self._budget > _BUDGET_RANGE[1] // 2:
            self._next_back_off = _BACK_OFF_RANGE[0]
