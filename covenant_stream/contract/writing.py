"""Writes values as YAML that reads back the same."""

import re
from collections.abc import Mapping
from typing import Any

from covenant_stream.contract.documents import plain_scalar
from covenant_stream.contract.wording import as_json

_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_.@/-]*(?: [A-Za-z0-9_.@/-]+)*|[0-9]+\.[0-9]+\.[0-9]+")
# Other tools still read these as YAML 1.1 booleans.
_OLD_BOOLEANS = {"y", "n", "yes", "no", "on", "off"}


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
