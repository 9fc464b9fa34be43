"""Brings Arrow's many encodings down to a few types, and makes Arrow values from Python ones."""

from array import array
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from covenant_stream.contract.wording import quoted
from covenant_stream.errors import InputError

# `pa.array`, `pa.scalar` and any kernel given a Python value import pandas if it is installed, which
# takes longer than checking a million rows. So values are built from buffers.


def texts(values: Iterable[str]) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = array("i", accumulate(map(len, encoded), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def integers(values: Iterable[int]) -> pa.Array:
    packed = array("q", values)
    return pa.Array.from_buffers(pa.int64(), len(packed), [None, pa.py_buffer(packed)])


def doubles(values: Iterable[float]) -> pa.Array:
    packed = array("d", values)
    return pa.Array.from_buffers(pa.float64(), len(packed), [None, pa.py_buffer(packed)])


def is_text(arrow_type: pa.DataType) -> bool:
    return bool(types.is_string(arrow_type) or types.is_large_string(arrow_type))


def is_bytes(arrow_type: pa.DataType) -> bool:
    return bool(types.is_binary(arrow_type) or types.is_large_binary(arrow_type))


def is_list(arrow_type: pa.DataType) -> bool:
    return bool(types.is_list(arrow_type) or types.is_large_list(arrow_type))


def members_of(struct: pa.Array) -> list[pa.Array]:
    """Null where the struct is, except for a union: Arrow aborts the process if asked to give one nulls."""
    return [
        struct.field(at) if types.is_union(each.type) else pc.struct_field(struct, [at])
        for at, each in enumerate(struct.type)
    ]


def plain_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Also drops the row labels that pandas stores as a column."""
    for name, count in Counter(batch.schema.names).items():
        if count > 1:
            raise InputError(f"it has {count} columns named {quoted(name)}")
    batch = batch.drop_columns([name for name in batch.schema.names if name.startswith("__index_level_")])
    for index, name in enumerate(batch.schema.names):
        column = batch.column(index)
        if (simpler := plain(column)) is not column:
            batch = batch.set_column(index, name, simpler)
    return batch


def plain(column: pa.Array) -> pa.Array:
    """The same values without dictionaries, views, run ends or extensions (but UUID), at any depth."""
    arrow_type = column.type
    if isinstance(arrow_type, pa.BaseExtensionType):
        if arrow_type.extension_name == "arrow.bool8":
            return column.storage.cast(pa.bool_())
        return column if arrow_type.extension_name == "arrow.uuid" else plain(column.storage)
    if types.is_dictionary(arrow_type):
        return plain(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(arrow_type):
        return plain(pc.run_end_decode(column))
    if types.is_string_view(arrow_type):
        return column.cast(pa.large_string())
    if types.is_binary_view(arrow_type) or types.is_fixed_size_binary(arrow_type):
        return column.cast(pa.large_binary())
    if types.is_float16(arrow_type):
        return column.cast(pa.float64())
    if types.is_float32(arrow_type):
        # By way of its shortest spelling, so that 0.1 stays 0.1.
        return column.cast(pa.string()).cast(pa.float64())
    return _plain_nested(column) if types.is_nested(arrow_type) and not types.is_union(arrow_type) else column


def _plain_nested(column: pa.Array) -> pa.Array:
    """Rebuilt so that it starts at offset 0, and a null list has no items."""
    arrow_type, nulls = column.type, column.is_null() if column.null_count else None
    if types.is_struct(arrow_type):
        members = [plain(member) for member in members_of(column)]
        return pa.StructArray.from_arrays(members, arrow_type.names, mask=nulls) if members else column
    if types.is_map(arrow_type):
        column = pa.ListArray.from_arrays(column.offsets, column.values)
        column = column if nulls is None else pc.if_else(nulls, pa.nulls(len(column), column.type), column)
    lengths = pc.coalesce(pc.list_value_length(column).cast(pa.int64()), integers([0])[0])
    offsets = pa.concat_arrays([integers([0]), pc.cumulative_sum(lengths)])
    items = plain(column.flatten())
    if types.is_map(arrow_type):
        return pa.MapArray.from_arrays(offsets.cast(pa.int32()), *items.flatten(), mask=nulls)
    return pa.LargeListArray.from_arrays(offsets, items, mask=nulls)
