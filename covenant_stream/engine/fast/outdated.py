"""Spots records of an older version by their outline, so that the newer one need not explain each."""

from collections.abc import Sequence

import orjson

from covenant_stream.contract.model import Field, type_of
from covenant_stream.engine.fast.projection import Glance

_FIRST_BYTES = {str: b'"', dict: b"{", list: b"[", bool: b"tf", int: b"-0123456789"}


def _first_bytes(field: Field) -> set[int]:
    """Those with which a valid value could start."""
    classes = [cls for each in field.one_of or [field] for cls in type_of(each).classes or _FIRST_BYTES]
    return {*b"".join(_FIRST_BYTES.get(cls, _FIRST_BYTES[int]) for cls in classes), *b"n" * field.nullable}


class Outdated:
    """Knows the top-level fields that a newer model added as required, dropped, or gave another type."""

    def __init__(self, newer: Field, older: Sequence[Field]) -> None:
        self._needed: set[str] = set()
        self._starts: dict[str, set[int]] = {}
        for old in older:
            for name, field in newer.fields.items():
                before = old.fields.get(name)
                if field.required and not (before and before.required):
                    self._needed.add(name)
                if before and not _first_bytes(before) <= _first_bytes(field):
                    self._starts[name] = _first_bytes(field)
            if newer.strict:
                self._starts |= {name: set() for name in old.fields if name not in newer.fields}
        self._keys = [orjson.dumps(name) for name in self._needed]
        names = {*self._needed, *self._starts}
        self._glance = Glance.at_text(names) if names else None

    def among(self, payloads: Sequence[bytes | None]) -> list[int]:
        """Payloads in which the newer model is sure to find fault. It need not be all of them."""
        if self._glance is None:
            return []
        for key in self._keys:
            # With no backslash (92) in a payload, a key has only one spelling.
            if lacking := [
                at for at, each in enumerate(payloads) if each and each.find(key) < 0 and 92 not in each
            ]:
                return lacking
        seen = self._glance.read(payloads)
        found: set[int] = set()
        for name in self._needed:
            found.update([at for at, each in enumerate(seen) if each is not None and name not in each])
        for name, starts in self._starts.items():
            found.update(
                [
                    at
                    for at, each in enumerate(seen)
                    if each and name in each and at not in found and memoryview(each[name])[0] not in starts
                ]
            )
        return sorted(found)
