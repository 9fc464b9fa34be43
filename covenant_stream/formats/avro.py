"""Generates the function that reads one Avro schema's payloads as JSON values.

fastavro parses the schema, but its reader is for trusted data: it takes a negative union or enum index,
loops for as long as a block of nulls says, and overflows the C stack on a deep recursive record.
No schema text goes into the source: names and symbols are bound by reference.
"""

import linecache
import struct
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from typing import Any
from uuid import UUID

import orjson

from covenant_stream.engine.reading import MAX_DEPTH, MAX_VALUES, TOO_DEEP
from covenant_stream.errors import UnusableSchemaError, import_extra
from covenant_stream.formats import scalars
from covenant_stream.formats.budget import OBJECT_VALUES, Budget
from covenant_stream.formats.scalars import MICROS, MILLIS, NANOS, Convert
from covenant_stream.formats.shape import Shape
from covenant_stream.formats.wire import (
    MalformedError,
    Readers,
    Schema,
    rest_of_varint,
    signed_varint,
)

# Nulls and empty records take no bytes, so only this stops a short payload from holding billions.
_FREE_VALUES, _VALUES_PER_BYTE = 1024, 16
_TOO_MANY = f"it claims more values than its size allows, or than the limit of {MAX_VALUES:,}"
_ENDS_EARLY = "it ends too early"
DECIMAL, SYMBOLS = "unchecked-decimal", "unchecked-symbols"
_PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
_TIMES: dict[tuple[str, str], Convert] = {
    ("int", "date"): scalars.date_text,
    ("int", "time-millis"): scalars.time_reader(MILLIS),
    ("long", "time-micros"): scalars.time_reader(MICROS),
    **{
        ("long", f"{zone}timestamp-{unit}"): scalars.timestamp_reader(digits)
        for zone in ("", "local-")
        for unit, digits in (("millis", MILLIS), ("micros", MICROS), ("nanos", NANOS))
    },
}
_TEXTS: dict[str, Convert] = {scalars.ISO_DATE: scalars.iso_date, scalars.JSON: scalars.json_column}
_VARINT = ["n = data[at]", "at += 1", "if n > 127:", "    n, at = rest_of_varint(data, at, n)"]
_BYTES = [
    *_VARINT,
    "if n & 1:",
    "    raise MalformedError('a length is negative')",
    "start = at",
    "at += n >> 1",
]


@lru_cache(maxsize=16)
def parse_avro(schema: Schema) -> tuple[Any, dict[str, Any]]:
    """The root type, and the named types."""
    fastavro = import_extra("fastavro", "avro", "Reading Avro")
    named: dict[str, Any] = {}
    invalid = (fastavro.schema.SchemaParseException, ValueError, LookupError, TypeError, AttributeError)
    try:
        for _, text in schema.references:
            fastavro.parse_schema(_tolerated(orjson.loads(text)), named, _ignore_default_error=True)
        root = fastavro.parse_schema(_tolerated(orjson.loads(schema.text)), named, _ignore_default_error=True)
    except invalid as error:
        raise UnusableSchemaError(f"it is not a valid Avro schema ({error})") from error
    return root, named


def time_reader_of(node: dict[str, Any]) -> Convert | None:
    """What shows an integer type's values as dates or times, if they are such."""
    logical = _TIMES.get((node["type"], str(node.get("logicalType"))))
    return logical or scalars.CONNECT_TIMES.get(str(node.get("connect.name")))


def avro_readers(schema: Schema, shape: Shape, budget: Budget) -> Readers:
    root, named = parse_avro(schema)
    read = _Generator(named).reader(root, shape)
    own_values = OBJECT_VALUES + len(root["fields"] if isinstance(root, dict) and "fields" in root else ())

    def read_all(data: bytes, at: int) -> Any:
        size = len(data)
        allowed = _FREE_VALUES + _VALUES_PER_BYTE * size
        if allowed > MAX_VALUES:
            allowed = MAX_VALUES
        left = [allowed]
        try:
            value, at = read(data, at, 1, left)
        except (IndexError, OverflowError, struct.error):
            raise MalformedError(_ENDS_EARLY) from None
        except UnicodeDecodeError:
            raise MalformedError("a string is not UTF-8") from None
        if at != size:
            raise MalformedError(_ENDS_EARLY if at > size else "bytes are left over after the record")
        budget.room -= own_values + allowed - left[0]
        return value

    names = [_record_name(each, named) for each in (root if isinstance(root, list) else [root])]

    def name_of_branch(data: bytes, at: int) -> str | None:
        """A topic of several event types often has one schema, which is a union of them."""
        try:
            index, _ = signed_varint(data, at)
            return names[index] if index >= 0 else None
        except IndexError:
            return None

    return Readers(read_all, name_of_branch if isinstance(root, list) else lambda _data, _at: names[0])


def _record_name(node: Any, named: dict[str, Any]) -> str | None:
    node = named.get(node, {}) if isinstance(node, str) else node
    return node["name"] if "fields" in node else None


def _tolerated(node: Any) -> Any:
    """Respells what producers write and fastavro refuses, though it changes no byte of a value."""
    if type(node) is list:
        return list(map(_tolerated, node))
    if type(node) is not dict:
        return node
    match node["type"]:
        case "record" | "error":
            return node | {"fields": [each | {"type": _tolerated(each["type"])} for each in node["fields"]]}
        case "array":
            return node | {"items": _tolerated(node["items"])}
        case "map":
            return node | {"values": _tolerated(node["values"])}
        case "enum":
            # Java allows letters beyond ASCII in a symbol.
            without_default = {key: value for key, value in node.items() if key != "default"}
            return without_default | {"symbols": [], SYMBOLS: list(map(str, node["symbols"]))}
        case "bytes" | "fixed":
            # A database column's scale may be negative or above its precision.
            return node | {"logicalType": DECIMAL} if node.get("logicalType") == "decimal" else node
        case str(name) if name not in _PRIMITIVES:
            return name
        case _:
            return {key: value for key, value in node.items() if (key, value) != ("logicalType", "decimal")}


def _block(data: bytes, at: int, left: list[int]) -> tuple[int, int]:
    """How many items the next block of an array or a map has, and where they start."""
    items, at = signed_varint(data, at)
    if items < 0:
        items, at = -items, signed_varint(data, at)[1]
    left[0] -= items
    if left[0] < 0:
        raise MalformedError(_TOO_MANY)
    return items, at


def _uuid_text(data: bytes) -> str:
    if len(data) != 16:
        raise MalformedError(_ENDS_EARLY)
    return str(UUID(bytes=data))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _refuse(condition: str, reason: str) -> list[str]:
    return [f"if {condition}:", f"    raise MalformedError({reason!r})"]


class _Generator:
    """Each snippet reads from `data` at `at`, moves `at` on, and leaves what it read in `value`."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._names: dict[str, Any] = {
            "MalformedError": MalformedError,
            "rest_of_varint": rest_of_varint,
            "block": _block,
        }
        self._functions: dict[tuple[int, int], str] = {}
        self._unwritten: list[tuple[str, dict[str, Any], Shape]] = []
        self._serial = count()

    def reader(self, root: Any, shape: Shape) -> Any:
        lines = ["def root(data, at, depth, left):", "    depth -= 1"]
        lines += _indented([*self._value(root, shape), "return value, at"])
        while self._unwritten:
            lines += self._function(*self._unwritten.pop())
        source = "\n".join(lines) + "\n"
        filename = "<covenant avro reader>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        exec(compile(source, filename, "exec"), self._names)
        # A record is nearly always the root, and then the outer call is a waste.
        return self._names[self._functions.get((id(root), shape.identity), "root")]

    def _bind(self, thing: object) -> str:
        name = f"_{next(self._serial)}"
        self._names[name] = thing
        return name

    def _value(self, node: Any, shape: Shape) -> list[str]:
        if isinstance(node, list):
            return self._union(node, shape)
        if isinstance(node, str):
            node = {"type": node} if node in _PRIMITIVES else self._named[node]
        match node["type"]:
            case "null":
                return ["value = None"]
            case "boolean":
                check = _refuse("n > 1", "a boolean is neither 0 nor 1")
                return ["n = data[at]", "at += 1", *check, "value = n == 1"]
            case "int" | "long":
                return self._integer(node, shape)
            case "float":
                return self._floating("<f", scalars.single)
            case "double":
                return self._floating("<d", scalars.double)
            case "string":
                convert = None if shape.wants_text else _TEXTS.get(str(node.get("connect.name")))
                wrap = self._bind(convert) if convert else ""
                return [*_BYTES, f"value = {wrap}(data[start:at].decode())"]
            case "bytes" | "fixed":
                return self._binary(node)
            case "enum":
                symbols = tuple(node[SYMBOLS])
                check = _refuse(f"n & 1 or n >= {2 * len(symbols)}", "an enum's index is out of range")
                return [*_VARINT, *check, f"value = {self._bind(symbols)}[n >> 1]"]
            case _:
                return self._call(node, shape)

    def _union(self, branches: list[Any], shape: Shape) -> list[str]:
        check = _refuse(f"n & 1 or n >= {2 * len(branches)}", "a union's index is out of range")
        lines = [*_VARINT, *check]
        for index, branch in enumerate(branches):
            lines += [
                f"{'elif' if index else 'if'} n == {2 * index}:",
                *_indented(self._value(branch, shape)),
            ]
        return lines

    def _integer(self, node: dict[str, Any], shape: Shape) -> list[str]:
        bits = 32 if node["type"] == "int" else 64
        wide = _refuse(f"n >> {bits}", f"an integer is longer than {bits} bits")
        convert = time_reader_of(node)
        wrap = self._bind(convert) if convert and not shape.wants_number else ""
        return [*_VARINT, *_indented(wide), f"value = {wrap}((n >> 1) ^ -(n & 1))"]

    def _floating(self, layout: str, convert: Convert) -> list[str]:
        packed = struct.Struct(layout)
        unpack = self._bind(packed.unpack_from)
        return [f"value = {self._bind(convert)}({unpack}(data, at)[0])", f"at += {packed.size}"]

    def _binary(self, node: dict[str, Any]) -> list[str]:
        size, logical, scale = node.get("size"), node.get("logicalType"), node.get("scale", 0)
        if node["type"] == "bytes":
            lines = _BYTES
        elif type(size) is int and size >= 0:
            lines = ["start = at", f"at += {size}"]
        else:
            raise UnusableSchemaError("it has a fixed type with no valid size")
        if logical == DECIMAL and type(scale) is int:
            return [*lines, f"value = {self._bind(scalars.scaled)}(data[start:at], {scale})"]
        convert = _uuid_text if logical == "uuid" and size == 16 else scalars.base64_text
        return [*lines, f"value = {self._bind(convert)}(data[start:at])"]

    def _calling(self, node: dict[str, Any], shape: Shape) -> str:
        key = (id(node), shape.identity)
        if key not in self._functions:
            self._functions[key] = f"read_{next(self._serial)}"
            self._unwritten.append((self._functions[key], node, shape))
        return f"value, at = {self._functions[key]}(data, at, depth + 1, left)"

    def _call(self, node: dict[str, Any], shape: Shape) -> list[str]:
        lines = [self._calling(node, shape)]
        if "fields" in node and shape.variants:
            lines = ["mark = at, left[0]", *lines, f"variant = {self._bind(shape.variant_of)}(value)"]
            for variant in shape.variants:
                again = ["at, left[0] = mark", self._calling(node, variant)]
                lines += [f"if variant == {variant.identity}:", *_indented(again)]
        if "fields" in node:
            lines += [f"left[0] -= {OBJECT_VALUES + len(node['fields'])}", *_refuse("left[0] < 0", _TOO_MANY)]
        if scalars.VARIABLE_DECIMAL in (node.get("name"), node.get("connect.name")):
            lines.append(f"value = {self._bind(scalars.variable_decimal)}(value)")
        return lines

    def _function(self, name: str, node: dict[str, Any], shape: Shape) -> list[str]:
        if node["type"] == "array":
            body = self._blocks("[]", [*self._value(node["items"], shape.item()), "outer.append(value)"])
        elif node["type"] == "map":
            entry = [*_BYTES, "key = data[start:at].decode()", *self._value(node["values"], shape.member())]
            body = self._blocks("{}", [*entry, "outer[key] = value"])
        else:
            body = self._record(node, shape)
        lines = [*_refuse(f"depth > {MAX_DEPTH}", f"it is {TOO_DEEP}"), *body, "return outer, at"]
        return [f"def {name}(data, at, depth, left):", *_indented(lines)]

    def _blocks(self, empty: str, item: list[str]) -> list[str]:
        next_block = "items, at = block(data, at, left)"
        loop = ["for _ in range(items):", *_indented(item), next_block]
        return [f"outer = {empty}", next_block, "while items:", *_indented(loop)]

    def _record(self, node: dict[str, Any], shape: Shape) -> list[str]:
        lines = ["outer = {}"]
        for field in node["fields"]:
            name = str(field["name"])
            lines += self._value(field["type"], shape.member(name))
            store = f"outer[{self._bind(name)}] = value"
            lines += [store] if shape.unset_is_null(name) else ["if value is not None:", f"    {store}"]
        return lines
