"""Reads Protobuf messages as JSON values, with converters built once for each schema."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from covenant_stream.contract.descriptors import (
    file_descriptor,
    is_map,
    is_repeated,
    is_wrapper,
    well_known_name,
    with_open_enums,
)
from covenant_stream.engine.natives import Opaque
from covenant_stream.engine.reading import MAX_VALUES
from covenant_stream.errors import UnusableSchemaError
from covenant_stream.formats import scalars
from covenant_stream.formats.budget import OBJECT_VALUES, Budget
from covenant_stream.formats.scalars import NANOS, Convert
from covenant_stream.formats.shape import Shape
from covenant_stream.formats.wire import MalformedError, Reader, Readers, Schema, message_indexes

_SECOND = 10**NANOS
_timestamp_text, _time_text = scalars.timestamp_reader(NANOS), scalars.time_reader(NANOS)
_MAP_FIELD = re.compile(r"\bmap\s*<")


def _same(value: Any) -> Any:
    return value


def _text(value: str | bytes) -> str | Opaque:
    """proto2 does not check its strings, and gives a bad one as bytes."""
    return value if isinstance(value, str) else Opaque("<text that is not UTF-8>")


def _timestamp(message: Any) -> Any:
    if not 0 <= message.nanos < _SECOND:
        return Opaque(f"<timestamp with {message.nanos} nanoseconds>")
    return _timestamp_text(message.seconds * _SECOND + message.nanos)


def _time_of_day(message: Any) -> Any:
    if not (0 <= message.minutes < 60 and 0 <= message.seconds < 60 and 0 <= message.nanos < _SECOND):
        return Opaque("<time out of range>")
    return _time_text(
        ((message.hours * 60 + message.minutes) * 60 + message.seconds) * _SECOND + message.nanos
    )


def _duration(message: Any) -> str:
    nanos = message.seconds * _SECOND + message.nanos
    return f"{'-' if nanos < 0 else ''}PT{Decimal(abs(nanos)).scaleb(-NANOS).normalize():f}S"


def _struct(message: Any) -> dict[str, Any]:
    return {key: _dynamic(value) for key, value in message.fields.items()}


def _list(message: Any) -> list[Any]:
    return [_dynamic(value) for value in message.values]


def _dynamic(message: Any) -> Any:
    match kind := message.WhichOneof("kind"):
        case "struct_value":
            return _struct(message.struct_value)
        case "list_value":
            return _list(message.list_value)
        case "number_value":
            # It has no integers of its own.
            number = message.number_value
            return int(number) if number.is_integer() and abs(number) <= 2**53 else scalars.double(number)
        case "string_value" | "bool_value":
            return getattr(message, kind)
    return None


_SCALARS: dict[int, Convert] = {
    FieldDescriptor.TYPE_DOUBLE: scalars.double,
    FieldDescriptor.TYPE_FLOAT: scalars.single,
    FieldDescriptor.TYPE_BYTES: scalars.base64_text,
    FieldDescriptor.TYPE_STRING: _text,
}
_WELL_KNOWN: dict[str | None, Convert] = {
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Duration": _duration,
    "google.protobuf.Struct": _struct,
    "google.protobuf.ListValue": _list,
    "google.protobuf.Value": _dynamic,
    "google.type.Date": lambda day: f"{day.year:04}-{day.month:02}-{day.day:02}",
    "google.type.TimeOfDay": _time_of_day,
    "google.type.Decimal": lambda number: _text(number.value),
    "confluent.type.Decimal": lambda number: scalars.scaled(number.value or b"\0", number.scale),
}


def _file_of(schema: Schema) -> FileDescriptor:
    # The serialized form needs no compiler, but Karapace's is invalid if it has a map or an optional field.
    if schema.serialized:
        with suppress(UnusableSchemaError):
            return _file_of(schema.serialized)
    return file_descriptor(schema.text, schema.references)


class _Member(NamedTuple):
    key: str
    convert: Convert


class ProtobufReaders:
    """The readers of one schema's messages."""

    def __init__(self, schema: Schema, shape: Shape, budget: Budget) -> None:
        self._budget = budget
        declared = _file_of(schema)
        self._declared_field = declared.pool.FindFieldByName
        self._file = with_open_enums(declared)
        # A map's entry is a nested message in a descriptor, but not in text that spells it `map<>`.
        self._indexes_skip_entries = bool(_MAP_FIELD.search(schema.text))
        self._outline = FileDescriptorProto.FromString(self._file.serialized_pb)
        self._shape = shape
        self._readers: dict[tuple[int, ...], tuple[Reader, str]] = {}
        self._converters: dict[tuple[str, int], Convert] = {}
        self._values_read = 0
        # Now, so that a schema too deep for the library fails as a schema and not at some record.
        self._classes = {}
        messages = list(self._file.message_types_by_name.values())
        while messages:
            message = messages.pop()
            self._classes[message.full_name] = GetMessageClass(message)
            messages += message.nested_types

    def readers_for(self, indexes: bytes | None) -> Readers:
        """Given a header's message indexes, or None where each payload starts with its own."""
        if indexes is None:
            return Readers(self._read_indexed, self._name_indexed)
        read, name = self._reader_and_name(message_indexes(indexes or b"\0", 0)[0])
        return Readers(read, lambda _data, _at: name)

    def _read_indexed(self, data: bytes, at: int) -> Any:
        indexes, at = message_indexes(data, at)
        return self._reader_and_name(indexes)[0](data, at)

    def _name_indexed(self, data: bytes, at: int) -> str:
        return self._reader_and_name(message_indexes(data, at)[0])[1]

    def _reader_and_name(self, indexes: tuple[int, ...]) -> tuple[Reader, str]:
        if indexes not in self._readers:
            descriptor = self._locate(indexes)
            self._readers[indexes] = self._reader(descriptor), descriptor.full_name
        return self._readers[indexes]

    def _locate(self, indexes: tuple[int, ...]) -> Any:
        """Java counts messages as the registry's text has them; other clients always count map entries."""
        skip = self._indexes_skip_entries
        if found := self._message_at(indexes, skip) or self._message_at(indexes, not skip):
            return found
        raise MalformedError("its message indexes name no message of the schema")

    def _message_at(self, indexes: tuple[int, ...], skip_entries: bool) -> Any:
        outlines, descriptors = self._outline.message_type, self._file.message_types_by_name
        for index in indexes:
            counted = [each for each in outlines if not (skip_entries and each.options.map_entry)]
            if not 0 <= index < len(counted) or counted[index].options.map_entry:
                return None
            found = descriptors[counted[index].name]
            outlines, descriptors = counted[index].nested_type, found.nested_types_by_name
        return found

    def _reader(self, descriptor: Any) -> Reader:
        parse = self._classes[descriptor.full_name].FromString
        convert = self._message(descriptor, self._shape)

        def read(data: bytes, at: int) -> Any:
            try:
                message = parse(data[at:])
            except DecodeError:
                raise MalformedError("it is cut short, corrupt or nested past 100 levels") from None
            self._values_read = 0
            value = convert(message)
            self._budget.room -= self._values_read
            return value

        return read

    def _count(self, values: int) -> None:
        """An empty message takes two bytes, and yet has a value for each of its fields."""
        self._values_read += values
        if self._values_read > MAX_VALUES:
            raise MalformedError(f"it has more than the limit of {MAX_VALUES:,} values")

    def _counted(self, items: Any) -> Any:
        self._count(len(items))
        return items

    def _message(self, descriptor: Any, shape: Shape) -> Convert:
        if known := _WELL_KNOWN.get(well_known_name(descriptor)):
            return known
        if is_wrapper(descriptor):
            inner = self._field(descriptor.fields_by_name["value"], shape)
            return lambda message: inner(message.value)
        key = (descriptor.full_name, shape.identity)
        if key not in self._converters:
            self._converters[key] = (self._tagged if shape.variants else self._object)(descriptor, shape)
        converter = self._converters[key]
        if descriptor.name == "VariableScaleDecimal":
            return lambda message: scalars.variable_decimal(converter(message))
        return converter

    def _tagged(self, descriptor: Any, shape: Shape) -> Convert:
        for_tag = self._object(descriptor, shape)
        by_tag = {each.identity: self._object(descriptor, each) for each in shape.variants}

        def convert(message: Any) -> Any:
            before = self._values_read
            value = for_tag(message)
            if (as_variant := by_tag.get(shape.variant_of(value))) is None:
                return value
            self._values_read = before
            return as_variant(message)

        return convert

    def _object(self, descriptor: Any, shape: Shape) -> Convert:
        members: dict[Any, _Member] = {}
        unset: dict[str, Any] = {}

        def convert(message: Any) -> dict[str, Any]:
            # Filled in on first use, since a schema's messages may form a cycle.
            for field in () if members else descriptor.fields:
                name = _name(field, shape)
                members[field] = _Member(name, self._field(field, shape.member(name)))
                unset.update(_when_unset(self._declared_field(field.full_name), members[field], shape))
            record, given = unset.copy(), message.ListFields()
            self._count(OBJECT_VALUES + max(len(record), len(given)))
            for field, value in given:
                if member := members.get(field):
                    record[member.key] = member.convert(value)
            return record

        return convert

    def _field(self, field: Any, shape: Shape) -> Convert:
        if not is_repeated(field):
            return self._single(field, shape)
        if is_map(field):
            entry = self._single(field.message_type.fields_by_name["value"], shape.member())
            return lambda entries: {_map_key(key): entry(entries[key]) for key in self._counted(entries)}
        item = self._single(field, shape.item())
        return lambda items: list(map(item, self._counted(items)))

    def _single(self, field: Any, shape: Shape) -> Convert:
        if field.message_type:
            return self._message(field.message_type, shape)
        enum = self._declared_field(field.full_name).enum_type
        if enum and not shape.wants_number:
            names = {value.number: value.name for value in reversed(enum.values)}
            return lambda number: names.get(number, number)
        return _SCALARS.get(field.type, _same)


def _map_key(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _name(field: Any, shape: Shape) -> str:
    """As in the `.proto` file, unless the contract knows the field only by its JSON name."""
    by_json_name = shape.member(field.name).field is None and shape.member(field.json_name).field is not None
    return str(field.json_name if by_json_name else field.name)


def _when_unset(field: Any, member: _Member, shape: Shape) -> dict[str, Any]:
    """The entry, if any, for a field that is not on the wire."""
    name, convert = member
    declared = shape.member(name).field
    if field.has_presence and not field.has_default_value:
        meant = shape.sql_nulls or (shape.constrains_members and shape.unset_is_null(name))
        return {name: None} if meant else {}
    default = convert(field.default_value) if not is_repeated(field) else {} if is_map(field) else []
    if not shape.constrains_members or (declared and declared.required):
        return {name: default}
    # Consumers read a zero or an empty list as a value, but these two as "not given".
    not_given = default == "" or (field.enum_type and str(default).endswith("UNSPECIFIED"))
    return {} if declared is None or not_given else {name: default}
