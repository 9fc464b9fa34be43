"""Writes a JSON value as Avro: the reverse of `avro`'s reader. What would not read back the same is refused.

fastavro's writer rounds, drops unknown keys and takes Python's own times, none of which suits a repair.
"""

import base64
import struct
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

from covenant_stream.contract.model import join_path
from covenant_stream.contract.types import FIELD_TYPES
from covenant_stream.contract.values import instant, to_decimal
from covenant_stream.formats import scalars
from covenant_stream.formats.avro import DECIMAL, SYMBOLS, parse_avro, time_reader_of
from covenant_stream.formats.wire import Schema

_TICKS_A_SECOND = (Fraction(1, 86400), 10**3, 10**6, 10**9)
"""Of days, and of each unit in which a time can be counted."""


class UnfitError(ValueError):
    """The message names the schema's field, and never quotes the value."""


def write_avro(schema: Schema, value: Any) -> bytes:
    root, named = parse_avro(schema)
    return _Writer(named).write(root, value, "")


def _long(number: int) -> bytes:
    rest, written = (number << 1) ^ (number >> 63), bytearray()
    while rest > 127:
        written.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*written, rest])


def _sized(data: bytes) -> bytes:
    return _long(len(data)) + data


class _Writer:
    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named

    def write(self, node: Any, value: Any, path: str) -> bytes:
        if isinstance(node, str):
            node = self._named.get(node, {"type": node})
        try:
            written = (
                self._union(node, value, path) if isinstance(node, list) else self._typed(node, value, path)
            )
        except UnfitError:
            raise
        except (ValueError, ArithmeticError):
            written = None
        if written is None:
            raise UnfitError(f"its Avro schema cannot hold the new value of {path or 'the record'}")
        return written

    def _union(self, branches: list[Any], value: Any, path: str) -> bytes | None:
        for index, branch in enumerate(branches):
            with suppress(UnfitError):
                return _long(index) + self.write(branch, value, path)
        return None

    def _typed(self, node: dict[str, Any], value: Any, path: str) -> bytes | None:
        match node["type"], value:
            case "null", None:
                return b""
            case "boolean", bool():
                return bytes([value])
            case _, bool():
                return None
            case "int" | "long", int() | str():
                count = _count(node, value) if isinstance(value, str) else value
                limit = 1 << (31 if node["type"] == "int" else 63)
                return _long(count) if count is not None and -limit <= count < limit else None
            case "float", int() | float():
                packed = struct.pack("<f", value)
                return packed if scalars.single(struct.unpack("<f", packed)[0]) == value else None
            case "double", int() | float():
                return struct.pack("<d", value) if float(value) == value else None
            case "string", str():
                return _sized(value.encode())
            case "enum", str():
                return _long(node[SYMBOLS].index(value))
            case "bytes" | "fixed", _:
                return _binary(node, value)
            case "array", list():
                items = [self.write(node["items"], item, f"{path}[]") for item in value]
                return _long(len(items)) + b"".join(items) + b"\0" * bool(items)
            case "map", dict():
                inner = join_path(path, "*")
                items = [
                    _sized(key.encode()) + self.write(node["values"], value[key], inner) for key in value
                ]
                return _long(len(items)) + b"".join(items) + b"\0" * bool(items)
            case "record" | "error", dict():
                fields = {each["name"]: each["type"] for each in node["fields"]}
                if not value.keys() <= fields.keys():
                    raise UnfitError(
                        f"its Avro schema lacks a field that was added to {path or 'the record'}"
                    )
                return b"".join(
                    self.write(each, value.get(name), join_path(path, name)) for name, each in fields.items()
                )
        return None


def _count(node: dict[str, Any], text: str) -> int | None:
    """The integer that the reader shows as this date, time or timestamp."""
    if (show := time_reader_of(node)) is None or (moment := _moment(text)) is None:
        return None
    for count in (moment * ticks for ticks in _TICKS_A_SECOND):
        shown = show(int(count)) if count.denominator == 1 else None
        if type(shown) is str and _moment(shown) == moment:
            return int(count)
    return None


def _moment(text: str) -> Fraction | None:
    """Seconds since 1970, or for a time of day, since midnight."""
    for timestamp in (text, f"{text}T00:00:00Z", f"1970-01-01T{text}Z"):
        if FIELD_TYPES["timestamp"].takes(timestamp):
            seconds, fraction = instant(timestamp)
            return seconds + Fraction(f"0.{fraction}0")
    return None


def _binary(node: dict[str, Any], value: Any) -> bytes | None:
    size, logical = node.get("size"), node.get("logicalType")
    if logical == DECIMAL and type(value) in (int, float, Decimal):
        exact, scale = to_decimal(value), node.get("scale", 0)
        unscaled = Fraction(exact) * Fraction(10) ** scale if abs(exact.adjusted()) < 1000 else Fraction(1, 2)
        number = int(unscaled)
        if number != unscaled or len(str(abs(number))) > node.get("precision", 1000):
            return None
        data = number.to_bytes(size or max(number, ~number).bit_length() // 8 + 1, signed=True)
    elif logical != DECIMAL and type(value) is str:
        data = (
            UUID(value).bytes if logical == "uuid" and size == 16 else base64.b64decode(value, validate=True)
        )
    else:
        return None
    return _sized(data) if node["type"] == "bytes" else data if len(data) == size else None
