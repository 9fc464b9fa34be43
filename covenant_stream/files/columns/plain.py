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


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind))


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
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.bool8":
            return column.storage.cast(pa.bool_())
        return column if kind.extension_name == "arrow.uuid" else plain(column.storage)
    if types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if types.is_string_view(kind):
        return column.cast(pa.large_string())
    if types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return column.cast(pa.large_binary())
    if types.is_float16(kind):
        return column.cast(pa.float64())
    if types.is_float32(kind):
        # By way of its shortest spelling, so that 0.1 stays 0.1.
        return column.cast(pa.string()).cast(pa.float64())
    return _plain_nested(column) if types.is_nested(kind) and not types.is_union(kind) else column


def _plain_nested(column: pa.Array) -> pa.Array:
    """Rebuilt so that it starts at offset 0, and a null list has no items."""
    kind, nulls = column.type, column.is_null() if column.null_count else None
    if types.is_struct(kind):
        members = [plain(member) for member in members_of(column)]
        return pa.StructArray.from_arrays(members, kind.names, mask=nulls) if members else column
    if types.is_map(kind):
        column = pa.ListArray.from_arrays(column.offsets, column.values)
        column = column if nulls is None else pc.if_else(nulls, pa.nulls(len(column), column.type), column)
    lengths = pc.coalesce(pc.list_value_length(column).cast(pa.int64()), integers([0])[0])
    offsets = pa.concat_arrays([integers([0]), pc.cumulative_sum(lengths)])
    items = plain(column.flatten())
    if types.is_map(kind):
        return pa.MapArray.from_arrays(offsets.cast(pa.int32()), *items.flatten(), mask=nulls)
    return pa.LargeListArray.from_arrays(offsets, items, mask=nulls)
