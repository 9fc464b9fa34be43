"""What the formats share: their errors, their integers, and the framing that names a schema."""

from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

VALUE_HEADER, KEY_HEADER = "__value_schema_id", "__key_schema_id"
PREFIX_BYTES = 5
_ID_LENGTHS = {b"\0": PREFIX_BYTES, b"\1": 17}
_MAX_INDEXES = 100

Reader = Callable[[bytes, int], Any]
"""Gives the JSON value that runs from an offset to the payload's end, or raises `MalformedError`."""


class Readers(NamedTuple):
    """Of one schema's payloads."""

    read: Reader
    name: Callable[[bytes, int], str | None] = lambda _data, _at: None
    """Gives the full name of the Avro record or Protobuf message. May raise `MalformedError`."""


class MalformedError(Exception):
    """The payload is at fault. The message never quotes it."""


class Schema(NamedTuple):
    type: str
    """AVRO, JSON or PROTOBUF."""
    text: str
    references: tuple[tuple[str, str], ...] = ()
    """The name and text of all that it refers to, however indirectly, each after what it needs."""
    serialized: "Schema | None" = None
    """The same Protobuf schema as the registry gives it for `format=serialized`."""


def rest_of_varint(data: bytes, at: int, first: int) -> tuple[int, int]:
    """The unsigned value and the next offset, given a first byte that says there are more."""
    number, shift = first & 127, 7
    while (byte := data[at]) > 127:
        number |= (byte & 127) << shift
        at += 1
        shift += 7
        if shift > 63:
            raise MalformedError("an integer is longer than 64 bits")
    return number | byte << shift, at + 1


def signed_varint(data: bytes, at: int) -> tuple[int, int]:
    number, at = (data[at], at + 1) if data[at] < 128 else rest_of_varint(data, at + 1, data[at])
    return (number >> 1) ^ -(number & 1), at


def schema_id(frame: bytes) -> tuple[int | UUID, int]:
    """What a prefix or a header names, and the offset after that."""
    length = _ID_LENGTHS.get(frame[:1])
    if length is None or len(frame) < length:
        raise MalformedError("the Schema Registry framing holds no whole schema id")
    if length != PREFIX_BYTES:
        return UUID(bytes=frame[1:length]), length
    number = int.from_bytes(frame[1:length], signed=True)
    if number < 0:
        raise MalformedError("the Schema Registry framing holds a negative schema id")
    return number, length


def message_indexes(data: bytes, at: int) -> tuple[tuple[int, ...], int]:
    """The path to a Protobuf message in its file, and the next offset."""
    try:
        count, at = signed_varint(data, at)
        if not 0 <= count <= _MAX_INDEXES:
            raise MalformedError("its message indexes are not valid")
        indexes = []
        for _ in range(count):
            index, at = signed_varint(data, at)
            indexes.append(index)
    except IndexError:
        raise MalformedError("its message indexes are cut short") from None
    return tuple(indexes) or (0,), at
