"""Reads chosen fields of JSON records with msgspec, which skips the others without building their values.

msgspec is not the one reader: it does not check what it skips, and it reads long numbers differently. So it
gives values only for proved text, and leaves to `read_json` every field that could hold such a number.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from covenant_stream.contract.model import Field
from covenant_stream.contract.types import TEXTUAL
from covenant_stream.engine.reading import read_proved


def _object_of(members: Mapping[str, Any]) -> Any:
    return TypedDict("Projected", members, total=False)  # type: ignore[operator]


def _reads_alike(field: Field | None) -> bool:
    """Whether a valid value holds no number but integers of 64 bits."""
    if field is None:
        return False
    if field.type == "object":
        return field.strict and all(map(_reads_alike, field.fields.values()))
    if field.type in ("array", "map"):
        return _reads_alike(field.items or field.values)
    return field.type in (*TEXTUAL, "boolean", "integer") and not field.whole_floats


class Projector:
    """Reads every top-level field that it was ever asked for, so that one pass serves all the stages."""

    def __init__(self, root: Field) -> None:
        self._root = root
        self.names: set[str] = set()
        self._raw: list[str] = []
        self._decoder: Any = None

    def widen(self, names: Collection[str]) -> None:
        if self._decoder and self.names.issuperset(names):
            return
        from msgspec import Raw, json

        self.names.update(names)
        self._raw = [name for name in self.names if not _reads_alike(self._root.fields.get(name))]
        self._decoder = json.Decoder(
            _object_of({name: Raw if name in self._raw else Any for name in self.names})
        )

    def read(self, proved: memoryview, exact_digits: bool) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = self._decoder.decode_lines(proved)
        for name in self._raw:
            holders = [record for record in records if name in record]
            values = read_proved(b"[%b]" % b",".join([record[name] for record in holders]), exact_digits)
            for record, value in zip(holders, values, strict=True):
                record[name] = value
        return records


class Glance:
    """A look at some fields of payloads that nothing has proved. It is true of those that are readable."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        from msgspec import json

        self._decode = json.Decoder(_object_of(members)).decode

    @classmethod
    def at_tag(cls, keys: Sequence[str]) -> "Glance":
        """Gives the string, integer or boolean that the keys lead to."""
        shape: Any = str | int | bool | None
        for key in reversed(keys[1:]):
            shape = _object_of({key: shape})
        return cls({keys[0]: shape})

    @classmethod
    def at_text(cls, names: Collection[str]) -> "Glance":
        """Gives each of these top-level fields as it was written."""
        from msgspec import Raw

        return cls(dict.fromkeys(names, Raw))

    def read(self, payloads: Sequence[bytes | None]) -> list[Any]:
        """None for a payload that has another shape."""
        seen: list[Any] = []
        answers = map(self._decode, payloads)  # type: ignore[arg-type]
        while len(seen) < len(payloads):
            try:
                seen.extend(answers)
            except (ValueError, TypeError, RecursionError):
                seen.append(None)
        return seen
