"""The claim stage: makes each row's unique keys, asks a window about them, and reports the repeats."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from xxhash import xxh3_128_digest

from covenant_stream.contract.model import Steps, UniqueWindow, type_of
from covenant_stream.contract.wording import as_json, shortened
from covenant_stream.engine.batch import picked
from covenant_stream.engine.fast.moments import timestamp_keys
from covenant_stream.engine.judge import Input, Judge
from covenant_stream.engine.judgement import Judgement, Part
from covenant_stream.engine.places import Place
from covenant_stream.engine.rows import Rows, values_at
from covenant_stream.engine.verdict import Outcome, Scope, Violation
from covenant_stream.unique.window import Claims, Duplicate, KeyColumn, Window

_AFTER_ALL_FIELDS = 1 << 30
_length_prefix = lru_cache(maxsize=1024)(b"%d:".__mod__)


class _KeyPart:
    """One field of a unique key."""

    def __init__(self, steps: Steps, places: Mapping[Any, Place]) -> None:
        self._steps = steps
        self.keys = tuple(name for name, _ in steps)
        self.field = steps[-1][1]
        self.place = places[self.keys]
        self._type = type_of(self.field)

    def encode(self, rows: Rows) -> list[bytes | None]:
        """The only maker of a key's bytes. None for a value that is exempt: null, or of the wrong type."""
        if rows.proof is None or rows.decoded.records:
            # A deleted row is not judged, but it has the keys that it frees.
            return self._of_records(rows.decoded.records or rows.project(self.keys[:1]))
        # A string's key is its UTF-8 and an integer's is its digits, so their spellings will do.
        encoded = rows.proof.spellings(self._steps)
        if encoded is None:
            return self._of_projected(rows)
        if self.field.type == "uuid":
            encoded = [text and text.lower() for text in encoded]
        unproved = dict(rows.read(rows.unproved))
        for index, key in zip(unproved, self._of_records(list(unproved.values())), strict=True):
            encoded[index] = key
        return encoded

    def _of_projected(self, rows: Rows) -> list[bytes | None]:
        """A proved value has its field's type, which saves asking."""
        records, key = rows.project(self.keys[:1]), self._type.key
        values = values_at(records, self.keys)
        for index in rows.unproved:
            values[index] = None
        if self.field.type == "timestamp":
            encoded = timestamp_keys(values)
        elif self.field.type == "uuid":
            encoded = [value and value.lower().encode() for value in values]
        else:
            encoded = [None if value is None else key(value) for value in values]
        for index, exact in zip(rows.unproved, self._of_records(picked(records, rows.unproved)), strict=True):
            encoded[index] = exact
        return encoded

    def _of_records(self, records: list[Any]) -> list[bytes | None]:
        key, takes = self._type.key, self._type.takes
        return [
            key(value) if value is not None and takes(value) else None
            for value in values_at(records, self.keys)
        ]


class UniqueKey:
    """A field marked `unique`, or one entry of `unique_together`."""

    def __init__(self, rule: str, parts: Sequence[_KeyPart], place: Place, order: int, scope: Scope) -> None:
        self.scope = scope
        self.rule, self.parts, self.blocks, self._order = rule, parts, place.stops(rule), order
        self.label = ", ".join(part.place.label for part in parts)
        # Sorted, so that listing a composite key's fields in another order keeps its claims.
        self._sorted_parts = sorted(parts, key=lambda part: part.keys)
        self.name = f"{rule} {as_json([part.keys for part in self._sorted_parts])}"
        if scope.contract.select and not (rule == "unique" and parts[0].field.shared):
            self.name += f" of {as_json(scope.model.name)}"

    def rows_in(self, part: Part) -> Rows | None:
        """None for a Kafka key or header, where the input has none."""
        return part.outer if self.parts[0].keys[0] in self.scope.model.outer_root.fields else part.rows

    def encode(self, rows: Rows) -> list[bytes | None]:
        columns = [part.encode(rows) for part in self._sorted_parts]
        if len(columns) == 1:
            return columns[0]
        present: list[Any] = [[part or b"" for part in each] if not all(each) else each for each in columns]
        pieces = [piece for each in present for piece in (map(_length_prefix, map(len, each)), each)]
        joined: list[bytes | None] = list(map(b"".join, zip(*pieces, strict=True)))
        for column, filled in zip(columns, present, strict=True):
            if filled is not column:
                joined = [None if part is None else key for part, key in zip(column, joined, strict=True)]
        return joined

    def column(
        self, encoded: Sequence[Any], indexes: Sequence[int], ceded: Collection[int] = ()
    ) -> KeyColumn:
        if ceded or not all(encoded):
            kept = [at for at, key in enumerate(encoded) if key is not None and at not in ceded]
            encoded, indexes = picked(encoded, kept), picked(indexes, kept)
        return KeyColumn(self.name, b"".join(map(xxh3_128_digest, encoded)), indexes, self.blocks)

    def violation(self, record: Any, repeat: Duplicate) -> Violation:
        texts = [
            None if part.field.holds_sensitive() else part.place.show(values_at([record], part.keys)[0])
            for part in self.parts
        ]
        shown = None if None in texts else shortened(", ".join(map(str, texts)))
        first = "row" if repeat.first_partition is None else f"partition {repeat.first_partition}, offset"
        spoken = "(hidden)" if shown is None else as_json(shown)
        message = (
            f"field {as_json(self.label)} value {spoken} was already seen at {first} {repeat.first_offset}"
        )
        return Violation(
            self.label, self.rule, f"{message} ({self.rule})", shown, self.label, self.blocks, self._order
        )


def unique_keys(judge: Judge) -> list[UniqueKey]:
    """Of every model and version that the judge enforces."""
    found = []
    for each in judge.model_judges:
        model, places = each.scope.model, each.key_and_headers.places | each.record_check.places
        for steps in (*model.root.descendants(), *model.outer_root.descendants()):
            if steps[-1][1].unique:
                part = _KeyPart(steps, places)
                found.append(UniqueKey("unique", [part], part.place, part.place.order, each.scope))
        for paths in model.unique_together:
            parts = [_KeyPart(steps, places) for steps in map(model.root.locate, paths) if steps]
            found.append(UniqueKey("unique_together", parts, places[()], _AFTER_ALL_FIELDS, each.scope))
    return found


def claim_keys(keys: Sequence[UniqueKey], judgement: Judgement, window: Window) -> None:
    """Stages the claims in the window. If that raises `UnavailableError`, nothing was staged."""
    asked = [
        (key, part, rows)
        for part in judgement.parts
        for key in keys
        if key.scope is part.scope and (rows := key.rows_in(part)) and rows.count > len(part.ceded)
    ]
    if not asked:
        return
    columns = [key.column(key.encode(rows), part.indexes, part.ceded) for key, part, rows in asked]
    releasing = [part.indexes[at] for part in judgement.parts for at in part.rows.decoded.releasing]
    replacing = [part.indexes[at] for part in judgement.parts for at in part.rows.decoded.replacing]
    repeats = window.claim(
        Claims(columns, judgement.origins, judgement.blocked(), set(releasing), set(replacing))
    )
    for number, (key, part, rows) in enumerate(asked):
        own = {bisect_left(part.indexes, each.record): each for each in repeats if each.column == number}
        for index, record in rows.read(list(own)):
            part.add(index, key.violation(record, own[index]))
        for index, names in part.rows.decoded.withheld.items():
            if any(each.keys[0] in names for each in key.parts):
                part.skipped.append((index, key.label, key.rule))


def memory_window(limits: UniqueWindow | None) -> Window:
    # Imported here so that a contract without unique keys does not load NumPy.
    from covenant_stream.unique.memory import MemoryWindow

    return MemoryWindow(limits)


class UniqueJudge:
    """A judge with a window of its own, for callers that never take a batch back: claims commit at once."""

    def __init__(self, judge: Judge, *, unique: bool = True, expiring: bool = True) -> None:
        """A window that is not `expiring` checks a file: it keeps every key, even those of blocked rows."""
        self.plain = judge
        """The judge of all rules but uniqueness."""
        self.keys = unique_keys(judge) if unique else []
        limits = judge.contract.policy.unique_window if expiring else None
        self._window = memory_window(limits) if self.keys else None

    def judge(self, batch: Input, divisible: bool = False) -> Outcome:
        judgement = self.plain.examine(batch, divisible)
        if self._window is not None:
            claim_keys(self.keys, judgement, self._window)
            self._window.commit()
        return judgement.outcome()
