"""Proves runs of records clean with one DFA pass over their bytes.

A proof is never wrong, but often missing: whatever is not proved goes to the exact judge.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import orjson
import re2

from covenant_stream.contract.model import Model
from covenant_stream.engine.fast.grammar import expanded_size
from covenant_stream.engine.fast.layouts import Object, TooLargeError
from covenant_stream.engine.payloads import MAX_RECORD_BYTES, occurrences
from covenant_stream.engine.unique_keys import UniqueKey

_DFA_BYTES = 32 * 1024 * 1024
_MOST_EXPANDED_SIZE = 150_000
"""Compiling this much takes RE2 about 40 MB for a moment."""
_LESSON_RECORDS = 256
_MISS_COST = 3
"""A miss wastes about what proving this many records saves."""
_CREDIT_RANGE = (-64, 1024)
_REST_RANGE = (1024, 256 * 1024)
_RAW_VALUES = {
    "string": rb'"([^"]*+)',
    "date": rb'"([^"]*+)',
    "uuid": rb'"([^"]*+)',
    "integer": rb"([-0-9]++)",
}


@dataclass(slots=True)
class Proof:
    text: bytes
    count: int = 0
    unproved: list[int] = field(default_factory=list)
    runs: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Of proved lines: the first one's index, how many, and where they start and end in `text`."""

    def raw_keys(self, key: UniqueKey) -> list[bytes | None] | None:
        """What `key.encode` would give for each proved line, if that can be read off the bytes."""
        part = key.parts[0]
        name, kind = part.keys[-1], part.field.type
        readable = key.rule == "unique" and part.always_present and not part.field.whole_floats
        if not (readable and kind in _RAW_VALUES and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
            return None if self.runs else [None] * self.count
        find = re.compile(b'"%b" *+: *+%b' % (re.escape(name.encode()), _RAW_VALUES[kind])).findall
        keys: list[bytes | None] = []
        for index, count, start, end in self.runs:
            found = find(self.text, start, end)
            # Every proved line has the key, so with as many finds as lines, none is a namesake elsewhere.
            if len(found) != count:
                return None
            keys += [None] * (index - len(keys))
            keys += map(bytes.lower, found) if kind == "uuid" else found
        keys += [None] * (self.count - len(keys))
        return keys


class Prover:
    def __init__(self, model: Model) -> None:
        self._layout = Object(model.root)
        self._layers: list[Any] = []
        self._misses_until_lesson: float = 0
        self._credit = 0
        self._resting = 0
        self._next_rest = _REST_RANGE[0]

    def prove_lines(self, run: bytes) -> Proof | None:
        """Of lines that each end in LF. None if it was not worth trying."""
        return self._prove(run) if self._layers and self._resting <= 0 else None

    def prove_payloads(self, payloads: Sequence[bytes | None]) -> Proof | None:
        if not self._layers or self._resting > 0:
            return None
        try:
            proof = self._prove(b"\n".join([*payloads, b""]))  # type: ignore[list-item]
        except TypeError:
            proof = None
        if proof and proof.count == len(payloads):
            return proof
        # A tombstone, or a line break inside a payload, must not shift the lines: a blank stands in for it.
        lines = [(payload or b"").rstrip(b"\r\n") for payload in payloads]
        plain = (
            b"" if b"\n" in line or len(line) + 2 < len(whole or b"") else line
            for line, whole in zip(lines, payloads, strict=True)
        )
        return self._prove(b"\n".join([*plain, b""]))

    def learn(self, missed: int, clean: Iterable[bytes]) -> None:
        """Hear how many records went to the exact judge, and study some of those that it found clean."""
        self._resting -= missed
        self._misses_until_lesson -= missed
        if self._misses_until_lesson > 0 or not (lesson := list(islice(clean, _LESSON_RECORDS))):
            return
        if sum(self._layout.learn(orjson.loads(payload)) for payload in lesson):
            self._rebuild()
        else:
            self._misses_until_lesson = 64 * len(lesson)

    def _rebuild(self) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.longest_match = options.never_capture = True
        options.log_errors = False
        options.max_mem = _DFA_BYTES
        try:
            records = [self._layout.expression(layer) for layer in range(self._layout.layers)]
            if sum(expanded_size(record or "") for record in records) > _MOST_EXPANDED_SIZE:
                raise TooLargeError
            if None not in records:
                self._layers = [
                    re2.compile(rf"(?: *{record}[ \r]*\n)*".encode(), options) for record in records
                ]
                # The module's cache would keep every superseded automaton alive.
                re2.purge()
                self._resting = 0
        except (TooLargeError, re2.error):
            self._misses_until_lesson = float("inf")
        else:
            # Compiling again must wait until the misses have cost as much as it does.
            self._misses_until_lesson = sum(len(record or "") for record in records) // 8

    def _prove(self, text: bytes) -> Proof | None:
        if len(text) > MAX_RECORD_BYTES:
            return None
        proof, size = Proof(text), len(text)
        reaches = [-1] * len(self._layers)
        start = index = 0
        while start < size and self._credit >= _CREDIT_RANGE[0]:
            for number, layer in enumerate(self._layers):
                if reaches[number] < start:
                    reaches[number] = layer.match(text, start).end()
            end = min(reaches)
            if end > start:
                count = occurrences(b"\n", text[start:end])
                proof.runs.append((index, count, start, end))
                index += count
                self._credit = min(self._credit + count, _CREDIT_RANGE[1])
            if end < size:
                proof.unproved.append(index)
                index += 1
                end = text.index(b"\n", end) + 1
                self._credit -= _MISS_COST
            start = end
        proof.count = index + occurrences(b"\n", text[start:])
        proof.unproved += range(index, proof.count)
        self._pace()
        return proof

    def _pace(self) -> None:
        """A stream that keeps missing stops paying for the attempts, for longer each time."""
        if self._credit < _CREDIT_RANGE[0]:
            self._credit, self._resting = 0, self._next_rest
            self._next_rest = min(2 * self._next_rest, _REST_RANGE[1])
        elif self._credit > _CREDIT_RANGE[1] // 2:
            self._next_rest = _REST_RANGE[0]
