"""A model's unique keys: their bytes in a record, and the violation for a repeat."""

from collections.abc import Iterable, Sequence
from typing import Any

from xxhash import xxh3_128_digest

from covenant_stream.contract.kinds import kind_of
from covenant_stream.contract.model import Field, Model
from covenant_stream.contract.wording import as_json, shortened
from covenant_stream.engine.places import Place
from covenant_stream.engine.verdict import Violation
from covenant_stream.engine.window.protocol import KeyColumn

_AFTER_ALL_FIELDS = 1 << 30

Steps = tuple[tuple[str, Field], ...]
Places = dict[tuple[str | bool, ...], Place]


def value_at(record: Any, keys: Sequence[str]) -> Any:
    """The value that the keys lead to through objects, or None."""
    for key in keys:
        record = record.get(key) if type(record) is dict else None
    return record


class KeyPart:
    def __init__(self, steps: Steps, places: Places) -> None:
        self.keys = tuple(name for name, _ in steps)
        self.field = steps[-1][1]
        self.place = places[self.keys]
        self.kind = kind_of(self.field)
        self.always_present = all(field.required and not field.nullable for _, field in steps)

    def encode(self, value: Any) -> bytes | None:
        """None for a value that is exempt: null, or of the wrong type."""
        return self.kind.key(value) if value is not None and self.kind.takes(value) else None


class UniqueKey:
    def __init__(self, rule: str, parts: Sequence[KeyPart], blocks: bool, order: int) -> None:
        self.rule = rule
        self.parts = parts
        self.blocks = blocks
        self._order = order
        self.label = ", ".join(part.place.label for part in parts)
        # Sorted, so that listing a composite key's fields in another order keeps its claims.
        self._sorted_parts = sorted(parts, key=lambda part: part.keys)
        self.name = f"{rule} {as_json([part.keys for part in self._sorted_parts])}"

    def encode(self, record: Any) -> bytes | None:
        if len(self.parts) == 1:
            return self.parts[0].encode(value_at(record, self.parts[0].keys))
        framed = b""
        for part in self._sorted_parts:
            if (encoded := part.encode(value_at(record, part.keys))) is None:
                return None
            framed += b"%d:%b" % (len(encoded), encoded)
        return framed

    def column(self, encoded: Iterable[bytes], indexes: Sequence[int]) -> KeyColumn:
        return KeyColumn(self.name, b"".join(map(xxh3_128_digest, encoded)), indexes, self.blocks)

    def column_of(self, encoded: Sequence[bytes | None]) -> KeyColumn:
        """From one entry for each record of a batch."""
        if all(encoded):
            return self.column(encoded, range(len(encoded)))  # type: ignore[arg-type]
        indexes = [index for index, key in enumerate(encoded) if key is not None]
        return self.column([key for key in encoded if key is not None], indexes)

    def violation(self, record: Any, first_partition: int | None, first_offset: int) -> Violation:
        values = [value_at(record, part.keys) for part in self.parts]
        texts = [
            None if part.field.holds_sensitive() else part.place.show(value)
            for part, value in zip(self.parts, values, strict=True)
        ]
        shown = None if None in texts else shortened(", ".join(map(str, texts)))
        first = (
            f"row {first_offset}"
            if first_partition is None
            else f"partition {first_partition}, offset {first_offset}"
        )
        spoken = "(hidden)" if shown is None else as_json(shown)
        message = f"field {as_json(self.label)} value {spoken} was already seen at {first} ({self.rule})"
        return Violation(self.label, self.rule, message, shown, self.label, self.blocks, self._order)


def unique_keys(model: Model, places: Places) -> list[UniqueKey]:
    def singles(parent: Field, above: Steps) -> Iterable[UniqueKey]:
        for name, field in parent.fields.items():
            steps = (*above, (name, field))
            if field.unique:
                part = KeyPart(steps, places)
                yield UniqueKey("unique", [part], part.place.blocks, part.place.order)
            yield from singles(field, steps)

    found = list(singles(model.root, ()))
    for paths in model.unique_together:
        parts = [KeyPart(steps, places) for steps in map(model.root.locate, paths) if steps]
        found.append(UniqueKey("unique_together", parts, places[()].blocks, _AFTER_ALL_FIELDS))
    return found
