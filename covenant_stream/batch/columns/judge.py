"""Judges a table: columns are screened, and only the suspect rows go to the record check."""

from bisect import insort
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyarrow import types

from covenant_stream.batch.columns.plain import integers, is_text
from covenant_stream.batch.columns.screen import as_valid_text, suspect_rows
from covenant_stream.batch.columns.values import records_of
from covenant_stream.batch.source import Table
from covenant_stream.contract.kinds import NUMERIC
from covenant_stream.contract.model import Field
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.unique_keys import UniqueKey
from covenant_stream.engine.verdict import Outcome, Verdict, Violation
from covenant_stream.engine.window.protocol import Claims, Duplicate, Origins


def with_json_numbers(table: Table, root: Field) -> pa.RecordBatch:
    if table.decimal_mark is None:
        return table.batch
    numeric = [name for name, field in root.fields.items() if field.type in NUMERIC]
    return table.decimal_mark.with_points(table.batch, numeric)


def judge_table(
    judge: Judge, table: Table, origins: Origins, excused: Collection[str] = (), lateness: bool = False
) -> Outcome:
    """`excused` names columns that were reported as a whole. `Outcome.records` has the verdicts' rows."""
    check, root = judge.record_check, judge.model.root
    batch = with_json_numbers(table, root)
    batch = batch.select([name for name in batch.schema.names if name not in excused])
    lateness = lateness and judge.model.sla.late_data_window_ms is not None
    if lateness or judge.model.checks:
        suspects = set(range(len(batch)))
    else:
        remaining = {name: field for name, field in root.fields.items() if name not in excused}
        suspects = suspect_rows(batch, replace(root, fields=remaining), table.is_text)
    records = _rows(batch, suspects.difference(table.unreadable), root, table.is_text)
    found = {index: check.unreadable(reason) for index, reason in table.unreadable.items()}
    for index, record in records.items():
        violations = check.check(record)
        if lateness:
            for late in check.lateness(record, origins.now_ms):
                insort(violations, late, key=_order)
        if violations := check.despite(violations, excused) if excused else violations:
            found[index] = violations
    repeats = _repeats(judge, batch, table.is_text, origins, found)
    records |= _rows(batch, {repeat.record for repeat in repeats}.difference(records), root, table.is_text)
    for index, column, partition, offset in repeats:
        violation = check.unique_keys[column].violation(records[index], partition, offset)
        insort(found.setdefault(index, []), violation, key=_order)
    verdicts = [Verdict(index, found[index], _blocks(found[index])) for index in sorted(found)]
    return Outcome(len(batch), verdicts, records=list(map(records.get, range(len(batch)))) if found else None)


def _order(violation: Violation) -> int:
    return violation.order


def _blocks(violations: list[Violation]) -> bool:
    return any(violation.blocks for violation in violations)


def _rows(batch: pa.RecordBatch, wanted: set[int], root: Field, written: bool) -> dict[int, Any]:
    if not wanted:
        return {}
    indexes = sorted(wanted)
    chosen = batch.take(integers(indexes)) if batch.num_columns else batch.slice(0, len(indexes))
    return dict(zip(indexes, records_of(chosen, root, written), strict=True))


def _repeats(
    judge: Judge, batch: pa.RecordBatch, written: bool, origins: Origins, found: dict[int, list[Violation]]
) -> list[Duplicate]:
    keys = judge.record_check.unique_keys
    if judge.window is None or not keys or not len(batch):
        return []
    columns = [key.column_of(_encoded(key, batch, judge.model.root, written)) for key in keys]
    barred = {index for index, violations in found.items() if _blocks(violations)}
    return judge.window.claim(Claims(columns, origins, barred))


def _encoded(key: UniqueKey, batch: pa.RecordBatch, root: Field, written: bool) -> Sequence[bytes | None]:
    """What `UniqueKey.encode` gives for each row."""
    names = {part.keys[0] for part in key.parts}
    if not names.issubset(batch.schema.names):
        return [None] * len(batch)
    part = key.parts[0]
    if len(key.parts) == len(part.keys) == 1:
        column, kind = batch.column(part.keys[0]), part.kind.name
        is_string = kind == "string" and is_text(column.type) and as_valid_text(column) is not None
        if is_string or (kind == "integer" and types.is_integer(column.type)):
            # The key of a string is its UTF-8, and that of an integer its digits.
            encoded: list[bytes | None] = column.cast(pa.large_string()).view(pa.large_binary()).to_pylist()
            return encoded
    return list(map(key.encode, records_of(batch.select(sorted(names)), root, written)))
