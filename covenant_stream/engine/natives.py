"""Turns Python's own values into the JSON values that the judge knows.

A JSON value here is None, a bool, an int within 64 bits, a finite float or `Decimal`, a str, a list, a dict
with str keys, or an `Opaque`. Classes are exact: no subclasses.
"""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from covenant_stream.engine.reading import MAX_DEPTH, TOO_DEEP, Unreadable, read_json


class Opaque:
    """Stands for something that JSON cannot hold, such as NaN or bytes. Only type `any` takes it."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


class _TooDeepError(Exception):
    pass


def json_value(value: Any) -> Any:
    """Dates, times and UUIDs become their text; a datetime with no zone is taken as UTC."""
    try:
        return _convert(value, 1)
    except _TooDeepError:
        return Opaque(TOO_DEEP)


def holds_opaque(value: Any) -> bool:
    if type(value) is dict:
        return any(map(holds_opaque, value.values()))
    return any(map(holds_opaque, value)) if type(value) is list else type(value) is Opaque


def _convert(value: Any, depth: int) -> Any:
    if value is None or value is True or value is False or isinstance(value, Opaque):
        return value
    if isinstance(value, Enum):
        return _convert(value.value, depth)
    if isinstance(value, str):
        return str(value) if value.isascii() else _text(value)
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else Opaque(repr(float(value)))
    if isinstance(value, int | Decimal):
        number = Decimal(value)
        return number if number.is_finite() and math.isfinite(number) else Opaque(f"{number:.3e}")
    if isinstance(value, Mapping | list | tuple):
        if depth > MAX_DEPTH:
            raise _TooDeepError
        if isinstance(value, Mapping):
            return {_key(key): _convert(item, depth + 1) for key, item in value.items()}
        return [_convert(item, depth + 1) for item in value]
    return _other(value, depth)


def _other(value: Any, depth: int) -> Any:
    # pandas' NaT is not equal to itself.
    if isinstance(value, datetime) and value != value:
        return None
    if type(value).__name__ == "NAType":
        return None
    if type(value).__name__ == "datetime64" and type(value.tolist()) is int:
        return f"{value}Z"
    if type(value).__name__ in ("float16", "float32"):
        # By its own shortest spelling, as a column of them is read.
        return _convert(float(str(value)), depth)
    if isinstance(value, datetime):
        text = value.isoformat()
        return text.removesuffix("+00:00") + "Z" if value.tzinfo is None or text.endswith("+00:00") else text
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    if is_pydantic(value):
        return _as_pydantic_writes(value, depth)
    if is_dataclass(value) and not isinstance(value, type):
        present = (each.name for each in fields(value) if hasattr(value, each.name))
        return _convert({name: getattr(value, name) for name in present}, depth)
    # NumPy's scalars and arrays.
    if getattr(value, "ndim", 0) == 1:
        return _convert(list(value), depth)
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return _convert(plain, depth)
    return Opaque(f"<{type(value).__name__}>")


def is_pydantic(value: Any) -> bool:
    return hasattr(type(value), "model_dump_json")


def _as_pydantic_writes(model: Any, depth: int) -> Any:
    """Its own serializers and aliases decide what a producer sends, so that is what is judged."""
    try:
        written = read_json(model.model_dump_json(warnings=False).encode())
    except (ValueError, RuntimeError):
        return Opaque(f"<{type(model).__name__} that cannot be written as JSON>")
    return Opaque(written.reason) if type(written) is Unreadable else _convert(written, depth)


def _text(value: str) -> str | Opaque:
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        return Opaque("<text with a lone surrogate>")


def _key(key: object) -> str:
    return str(key).encode(errors="backslashreplace").decode()
