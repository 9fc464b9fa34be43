"""The limit on a contract's fields. Each costs a judge time and memory, however little text declared it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MAX_FIELDS = 20_000


def count_fields(definitions: Iterable[Any]) -> int:
    """These fields and all below them. Counting stops just past the limit."""
    pending, count = [iter(definitions)], 0
    while pending and count <= MAX_FIELDS:
        for definition in pending[-1]:
            count += 1
            pending.append(fields_below(definition))
            break
        else:
            pending.pop()
    return count


def fields_below(raw: Any) -> Iterator[Any]:
    """The definitions directly inside a field or a model, as written."""
    if not isinstance(raw, Mapping):
        return
    for key in ("fields", "headers", "one_of"):
        if isinstance(inside := raw.get(key), Mapping | list):
            yield from inside.values() if isinstance(inside, Mapping) else inside
    yield from (raw[key] for key in ("items", "values", "key") if key in raw)
