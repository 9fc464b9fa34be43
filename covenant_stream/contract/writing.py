"""Writes values as YAML that reads back the same."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from covenant_stream.contract.documents import plain_scalar
from covenant_stream.contract.wording import as_json

_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_.@/-]*(?: [A-Za-z0-9_.@/-]+)*|[0-9]+\.[0-9]+\.[0-9]+")
# Other tools still read these as YAML 1.1 booleans.
_OLD_BOOLEANS = {"y", "n", "yes", "no", "on", "off"}
_WIDTH = 100


def inline(value: Any) -> str:
    """One line of YAML for a key, a scalar, or a whole list or mapping."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    if not isinstance(value, str):
        return str(value) if type(value) is int else as_json(value)
    if _BARE.fullmatch(value) and isinstance(plain_scalar(value), str) and value.lower() not in _OLD_BOOLEANS:
        return value
    if "\\" in value and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in as_json(value))


def write_document(document: Mapping[str, Any]) -> str:
    """A whole document in block style, with each field that fits on one line."""
    return "".join(f"{line}\n" for line in _block(document, ""))


def _is_flat(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(not isinstance(item, Mapping) and _is_flat(item) for item in value.values())
    return not isinstance(value, list | tuple) or not any(isinstance(item, Mapping) for item in value)


def _block(value: Any, indent: str) -> Iterator[str]:
    entries = value.items() if isinstance(value, Mapping) else ((None, item) for item in value)
    for key, item in entries:
        head = f"{indent}-" if key is None else f"{indent}{inline(key)}:"
        line = f"{head} {inline(item)}" if _is_flat(item) else None
        if line and not (len(line) > _WIDTH and item and isinstance(item, Mapping | list | tuple)):
            yield line
        elif key is None:
            first, *rest = _block(item, f"{indent}  ")
            yield from (f"{head} {first[len(head) + 1 :]}", *rest)
        else:
            yield head
            yield from _block(item, f"{indent}  ")
