"""Checks whether records with the same unique key could land in different partitions."""

from typing import Any

import orjson

from covenant_stream.contract.model import Model


def scattered_key(model: Model, key: bytes | None, value: bytes) -> str | None:
    """A unique key of the model whose value does not decide the record's Kafka key, and so its partition."""
    unique = [(label,) for label, field in model.root.walk() if field.unique] + list(model.unique_together)
    if key is None:
        return ", ".join(unique[0]) if unique else None
    try:
        record = orjson.loads(value)
    except orjson.JSONDecodeError:
        return None
    for paths in unique:
        values = [_value_at(model, record, path) for path in paths]
        if None not in values and not _made_of(key, values):
            return ", ".join(paths)
    return None


def _value_at(model: Model, record: Any, path: str) -> Any:
    for name, _ in model.root.locate(path) or [("", None)]:
        record = record.get(name) if isinstance(record, dict) else None
    return record


def _made_of(key: bytes, values: list[Any]) -> bool:
    """Whether the key is these values and punctuation, as text, as JSON or as Java's binary integer."""
    if len(key) in (4, 8) and int.from_bytes(key, signed=True) in values:
        return True
    try:
        parsed = orjson.loads(key)
    except orjson.JSONDecodeError:
        parsed = None
    if isinstance(parsed, dict):
        return all(part in values for part in parsed.values())
    rest = key.decode(errors="replace")
    for text in sorted(map(str, values), key=len, reverse=True):
        rest = rest.replace(text, "")
    return not any(map(str.isalnum, rest))
