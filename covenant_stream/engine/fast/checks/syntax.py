"""The syntax tree of a CEL expression, from the `cel.expr.CheckedExpr` message that the library writes.

The library ships no classes for that message, so its fields are read by their numbers in CEL's syntax.proto.
"""

import struct
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet


class UnsupportedError(Exception):
    """Its text completes the sentence "the check uses ..."."""


class Constant(NamedTuple):
    value: Any


class Name(NamedTuple):
    name: str


class Member(NamedTuple):
    operand: "Node"
    name: str
    is_presence_test: bool


class Call(NamedTuple):
    function: str
    arguments: list["Node"]
    """A method's receiver comes first."""


class Listed(NamedTuple):
    items: list["Node"]


class Loop(NamedTuple):
    """What a macro such as `all` expands to."""

    variable: str
    source: "Node"
    start: "Node"
    step: "Node"


Node = Constant | Name | Member | Call | Listed | Loop


def syntax_tree(serialized: bytes) -> Node:
    (checked,) = _fields(serialized)[2]
    return _node(_fields(checked)[4][0])


def _fields(message: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = {}
    unknown: Any = UnknownFieldSet(Empty.FromString(message))
    for each in unknown:
        fields.setdefault(each.field_number, []).append(each.data)
    return fields


def _node(message: bytes) -> Node:
    kind, (body,) = max(_fields(message).items())
    parts = _fields(body)
    match kind:
        case 3:
            return Constant(_constant(parts))
        case 4:
            return Name(parts[1][0].decode())
        case 5:
            return Member(_node(parts[1][0]), parts[2][0].decode(), 3 in parts)
        case 6:
            return Call(parts[2][0].decode(), [_node(each) for each in parts.get(1, []) + parts.get(3, [])])
        case 7 if 2 not in parts:
            return Listed([_node(each) for each in parts.get(1, [])])
        case 9 if 8 not in parts:
            return Loop(parts[1][0].decode(), *(_node(parts[number][0]) for number in (2, 4, 6)))
    raise UnsupportedError("a map or a message that it builds")


def _constant(parts: dict[int, list[Any]]) -> Any:
    ((kind, (data,)),) = parts.items()
    match kind:
        case 1:
            return None
        case 2:
            return bool(data)
        case 3 | 5:
            return struct.unpack("<q" if kind == 3 else "<d", struct.pack("<Q", data))[0]
        case 6:
            return data.decode()
    raise UnsupportedError("an unsigned or a bytes literal")
