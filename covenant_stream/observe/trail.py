"""The trail: one JSON object an entry, appended and never changed. docs/history.md has the format.

Counts are written now and then, but who judges which offsets is written first, before any of them is
delivered. That is what lets `history` speak for a worker that was killed.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Protocol

import orjson

from covenant_stream.config.gate import GateOptions
from covenant_stream.contract.model import Contract
from covenant_stream.dead_letters.file_writer import DeadLetterFile
from covenant_stream.engine.batch import Origins
from covenant_stream.errors import CovenantError
from covenant_stream.observe.observer import Observer, Tally, new_run_id, per_rule
from covenant_stream.unique.window import Window

TRAIL_VERSION = 1
OUTCOMES = ("passed", "blocked", "warned", "tombstones")
_REASON_LIMIT = 4000

Spans = dict[int, tuple[int, int]]
"""The first and the last offset of each partition. A pipe's rows are partition 0."""


class Sink(Protocol):
    def write(self, lines: list[bytes]) -> None: ...

    def sync(self) -> None:
        """Return once all is stored. Raises `UnavailableError` if that is worth waiting for."""

    def close(self) -> None: ...


class TrailFile(DeadLetterFile):
    """An entry is one appending write, so the workers of one machine can share the file."""

    def _failure(self, error: OSError) -> CovenantError:
        return CovenantError(f"cannot write the trail to {self._path}: {error.strerror}")


def pipe_trail(options: GateOptions, _contract: Contract) -> "Trail | None":
    if options.trail_topic:
        raise CovenantError("--trail-topic is for a gate between topics; in a pipe, use --trail FILE")
    if options.trail is None:
        return None
    file = TrailFile(options.trail)
    if file.is_also(0) or file.is_also(1):
        raise CovenantError(
            f"--trail {options.trail} is also the gate's input or output; give it its own file"
        )
    return Trail(file, options.trail_interval)


class Trail(Observer):
    def __init__(
        self,
        sink: Sink,
        interval_ms: int,
        route: dict[str, str] | None = None,
        log_end: Callable[[int], int] | None = None,
    ) -> None:
        """`route` is a worker's topic, group and delivery, and `log_end` asks where a partition ends."""
        self._sink, self._interval, self._log_end = sink, interval_ms / 1000, log_end
        self._head = {"trail": TRAIL_VERSION, "run": new_run_id(), **(route or {})}
        self._sequence = 0
        self._live: tuple[Contract, str] | None = None
        self._announced: set[int] = set()
        """The partitions that the trail says this run is judging, under the contract in force."""
        self._unstored = False
        self._counted: tuple[Contract, str] | None = None
        self._counts: Counter[str] = Counter()
        self._violations: Counter[tuple[str, str, str]] = Counter()
        self._spans: Spans = {}
        self._counted_since = ""
        self._next_counts = 0.0

    def contract_live(self, contract: Contract, model: str) -> None:
        if self._live and self._live[0].hash == contract.hash:
            return
        self._write_counts()
        self._live = (contract, model)
        self._announced.clear()
        self._write("contract_live", source=_text(contract.source), **_texts(contract))

    def older_versions_live(self, older: Sequence[Contract]) -> None:
        accepted = [{"version": each.version, "hash": each.hash, **_texts(each)} for each in older]
        self._write("also_accepted", versions=accepted)

    def reload_refused(self, kept: Contract, reason: str) -> None:
        self._write("reload_refused", reason=_text(reason)[:_REASON_LIMIT])

    def breaker_opened(self, reason: str) -> None:
        self._write("breaker_opened", reason=reason)

    def breaker_closed(self, cause: str | None) -> None:
        if cause:
            self._write("breaker_closed", cause=cause)

    def offered(self, origins: Origins) -> None:
        if not self._announced.issuperset(origins.partitions or (0,)):
            fresh = {
                number: first
                for number, (first, _) in _spans([origins]).items()
                if number not in self._announced
            }
            starts = [
                {"partition": number, "first": first}
                | ({"log_end": self._log_end(number)} if self._log_end else {})
                for number, first in fresh.items()
            ]
            self._write_counts()
            self._write("judging", offsets=starts)
            self._announced.update(fresh)
            self._unstored = True
        if self._unstored:
            self._sink.sync()
            self._unstored = False

    def committed(self, tally: Tally, window: Window | None) -> None:
        if not tally.records:
            return
        if self._counted and self._counted[0].hash != tally.contract.hash:
            self._write_counts()
        if self._counted is None:
            self._counted, self._counted_since = (tally.contract, tally.model), _now()
        for counts in tally.models.values():
            self._counts.update({name: getattr(counts, name) for name in OUTCOMES})
        self._violations.update(tally.violations())
        _widen(self._spans, _spans(tally.origins))

    def aborted(self, tallies: Collection[Tally]) -> None:
        """Under at-least-once these records may have been delivered all the same."""
        for tally in tallies:
            if tally.records:
                self._write(
                    "rolled_back", (tally.contract, tally.model), offsets=_listed(_spans(tally.origins))
                )
        # They come again from an earlier offset, perhaps under another contract.
        self.released({number for tally in tallies for number in _spans(tally.origins)})

    def released(self, partitions: Collection[int]) -> None:
        if partitions:
            self._write_counts()
            self._write("released", partitions=sorted(partitions))
            self._announced.difference_update(partitions)

    def tick(self) -> None:
        if self._counted and time.monotonic() >= self._next_counts:
            self._write_counts()

    def close(self) -> None:
        try:
            self._write_counts()
            self._write("stopped")
        finally:
            self._sink.close()

    def _write_counts(self) -> None:
        if self._counted is None:
            return
        counted, self._counted = self._counted, None
        counts = {name: self._counts[name] for name in OUTCOMES}
        self._write(
            "counts",
            counted,
            since=self._counted_since,
            **counts,
            per_rule=per_rule(self._violations, counted[1]),
            offsets=_listed(self._spans),
        )
        self._counts, self._violations, self._spans = Counter(), Counter(), {}
        self._next_counts = time.monotonic() + self._interval

    def _write(self, event: str, about: tuple[Contract, str] | None = None, **details: Any) -> None:
        if (about := about or self._live) is None:
            return
        contract, model = about
        self._sequence += 1
        entry = {
            **self._head,
            "seq": self._sequence,
            "ts": _now(),
            "event": event,
            "contract_id": contract.id,
            "contract_version": contract.version,
            "contract_hash": contract.hash,
            "model": model,
        }
        self._sink.write([orjson.dumps(entry | details)])


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _texts(contract: Contract) -> dict[str, Any]:
    files = [{"name": name, "text": text} for name, text in contract.files.items()]
    return {"text": contract.text} | ({"files": files} if files else {})


def _text(text: str) -> str:
    """A file's name may hold bytes that JSON cannot."""
    return text.encode(errors="backslashreplace").decode()


def _spans(batches: Iterable[Origins]) -> Spans:
    spans: Spans = {}
    for origins in batches:
        partitions, offsets = origins.partitions, origins.offsets
        if partitions is not None:
            lasts = dict(zip(partitions, offsets, strict=True))
            firsts = dict(zip(reversed(partitions), reversed(offsets), strict=True))
            _widen(spans, {number: (firsts[number], last) for number, last in lasts.items()})
        elif offsets:
            _widen(spans, {0: (offsets[0], offsets[-1])})
    return spans


def _widen(spans: Spans, more: Spans) -> None:
    for number, (first, last) in more.items():
        spans[number] = (spans.get(number, (first, last))[0], last)


def _listed(spans: Spans) -> list[dict[str, int]]:
    return [
        {"partition": number, "first": first, "last": last} for number, (first, last) in sorted(spans.items())
    ]
