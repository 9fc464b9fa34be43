"""Lists what a command passed over, by reason, as runs of neighbouring positions."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from covenant_stream.dead_letters.letter import Position

UNREADABLE = "unreadable"


class Skipped:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._runs: dict[tuple[str, str], dict[int | None, list[int]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, position: Position, reason: str, detail: str) -> None:
        self._counts[reason, detail] += 1
        ends = self._runs[reason, detail][position.partition]
        if ends and ends[-1] == position.number - 1:
            ends[-1] = position.number
        else:
            ends += (position.number, position.number)

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"reason": reason, "detail": detail, "count": count, "at": list(self._places(reason, detail))}
            for (reason, detail), count in self._counts.most_common()
        ]

    def _places(self, reason: str, detail: str) -> Iterator[str]:
        for partition, ends in sorted(self._runs[reason, detail].items()):
            for first, last in zip(ends[::2], ends[1::2], strict=True):
                yield str(Position(partition, first)) + (f"-{last}" if last > first else "")
