"""Reads the trail, and works out from it who judged an offset."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from covenant_stream.contract.wording import printable
from covenant_stream.errors import CovenantError
from covenant_stream.observe.trail import OUTCOMES, TRAIL_VERSION

Entry = dict[str, Any]

RECORDED, INFERRED, UNCONFIRMED, POSSIBLE = "recorded", "inferred", "unconfirmed", "possible"
_LINE_LIMIT = 64 << 20
_SPAN = {"partition": int, "first": int, "last": int}
_FILES = [{"name": str, "text": str}]
_TEXTS = ("run", "ts", "event", "contract_id", "contract_version", "contract_hash", "model")
_COMMON = dict.fromkeys(_TEXTS, str) | {"seq": int}
_SHAPES: dict[str, dict[str, Any]] = {
    "contract_live": {"text": str},
    "also_accepted": {"versions": [{"version": str, "hash": str, "text": str}]},
    "reload_refused": {"reason": str},
    "breaker_opened": {"reason": str},
    "breaker_closed": {"cause": str},
    "judging": {"offsets": [{"partition": int, "first": int}]},
    "counts": {
        "since": str,
        **dict.fromkeys(OUTCOMES, int),
        "per_rule": [{"field": str, "rule": str, "count": int}],
        "offsets": [_SPAN],
    },
    "rolled_back": {"offsets": [_SPAN]},
    "released": {"partitions": [int]},
}


class TrailReader:
    def __init__(self) -> None:
        self.damaged: list[str] = []
        """Where a line was no entry, as after a full disk."""

    def read(self, sources: Iterable[tuple[str, Iterable[bytes]]]) -> list[Entry]:
        """Each source keeps its own order; between sources, the clocks decide. A repeat is dropped."""
        merged = heapq.merge(*(self._entries(*source) for source in sources), key=itemgetter("ts"))
        return list({(entry["run"], entry["seq"]): entry for entry in merged}.values())

    def _entries(self, name: str, lines: Iterable[bytes]) -> Iterator[Entry]:
        good = bad = 0
        for number, line in enumerate(lines, start=1):
            if entry := _parse(line, name):
                good += 1
                yield entry
            elif line.strip():
                bad += 1
                self.damaged.append(f"{name}:{number}")
            if bad > 100 and not good:
                break
        if bad and not good:
            raise CovenantError(f"{printable(name)} is not a trail: no line of it is an entry")


def file_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.readline(_LINE_LIMIT), b"")


def _parse(line: bytes, name: str) -> Entry | None:
    try:
        entry = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        return None
    if not _fits(entry, {"trail": int}):
        return None
    if entry["trail"] != TRAIL_VERSION:
        raise CovenantError(
            f"{printable(name)} has format {entry['trail']}; this release reads {TRAIL_VERSION}"
        )
    if not (_fits(entry, _COMMON) and _fits(entry, _SHAPES.get(entry["event"], {}))):
        return None
    if not all(_fits(each.get("files", []), _FILES) for each in contracts_in(entry)):
        return None
    try:
        datetime.fromisoformat(entry["ts"])
    except ValueError:
        return None
    return entry if all(type(entry.get(key, "")) is str for key in ("topic", "group", "since")) else None


def contracts_in(entry: Entry) -> list[dict[str, Any]]:
    """The contracts that an entry holds in full, each with its `hash`, `text` and perhaps `files`."""
    if entry["event"] == "contract_live":
        return [entry | {"hash": entry["contract_hash"]}]
    return list(entry["versions"]) if entry["event"] == "also_accepted" else []


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, dict):
        return type(value) is dict and all(_fits(value.get(key), part) for key, part in shape.items())
    if isinstance(shape, list):
        return type(value) is list and all(_fits(item, shape[0]) for item in value)
    return type(value) is shape


class Judgement(NamedTuple):
    certainty: str
    entry: Entry
    """The entry that says so, which names the contract and the run."""

    def as_json(self) -> dict[str, Any]:
        keys = (
            "contract_id",
            "contract_version",
            "contract_hash",
            "model",
            "topic",
            "group",
            "run",
            "since",
            "ts",
        )
        return {"certainty": self.certainty} | {key: self.entry[key] for key in keys if key in self.entry}


@dataclass
class _Stretch:
    """One run's time on one partition under one contract."""

    entry: Entry
    first: int
    log_end: int | None
    accounted: bool = False
    """Its run lived to record all that it did."""
    before: int | None = None
    """Where the same run went on under another contract."""
    successor: "_Stretch | None" = None
    """The next run to take the partition."""

    def certainty(self, offset: int) -> str | None:
        """Of an offset that its run has not counted."""
        if self.accounted or offset < self.first or (self.before is not None and offset >= self.before):
            return None
        if self.successor is None:
            return UNCONFIRMED
        if offset < self.successor.first:
            # The successor started from the committed offset, so this run had got that far.
            return INFERRED
        existed = self.successor.log_end is None or offset < self.successor.log_end
        return POSSIBLE if existed and _may_repeat(self.entry) else None


def judgements(entries: Iterable[Entry], partition: int, offset: int) -> list[Judgement]:
    """Everyone who judged an offset of one topic, or may have; the surest first."""
    found: list[Judgement] = []
    readers: dict[str, list[_Stretch]] = {}
    for entry in entries:
        # Each run of a pipe numbers its rows afresh.
        stretches = readers.setdefault(entry.get("group") or entry["run"], [])
        event = entry["event"]
        listed = entry["offsets"] if "offsets" in _SHAPES.get(event, ()) else ()
        span = next((each for each in listed if each["partition"] == partition), None)
        if span and event == "judging":
            log_end = span.get("log_end")
            _begin(stretches, _Stretch(entry, span["first"], log_end if type(log_end) is int else None))
        elif span and span["first"] <= offset <= span["last"] and (event == "counts" or _may_repeat(entry)):
            found.append(Judgement(RECORDED if event == "counts" else POSSIBLE, entry))
        elif event == "stopped" or (event == "released" and partition in entry["partitions"]):
            for stretch in stretches:
                stretch.accounted |= stretch.entry["run"] == entry["run"]
    counted = {each.entry["run"] for each in found if each.certainty == RECORDED}
    for stretch in (stretch for stretches in readers.values() for stretch in stretches):
        if stretch.entry["run"] not in counted and (certainty := stretch.certainty(offset)):
            found.append(Judgement(certainty, stretch.entry))
    return sorted(found, key=lambda each: (RECORDED, INFERRED, UNCONFIRMED, POSSIBLE).index(each.certainty))


def _begin(stretches: list[_Stretch], new: _Stretch) -> None:
    for stretch in reversed(stretches):
        if stretch.successor:
            break
        if stretch.entry["run"] != new.entry["run"]:
            stretch.successor = new
        elif stretch.before is None:
            stretch.before = new.first
    stretches.append(new)


def _may_repeat(entry: Entry) -> bool:
    return entry.get("delivery") != "exactly-once"


def is_settled(found: Sequence[Judgement]) -> bool:
    """Whether the trail names a contract for sure, and leaves room for no other."""
    sure = {each.entry["contract_hash"] for each in found if each.certainty in (RECORDED, INFERRED)}
    return bool(sure) and all(each.entry["contract_hash"] in sure for each in found)
