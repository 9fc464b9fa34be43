"""The library: the gate as a Python object, and the file check as a function."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from covenant_stream.clock import now_ms
from covenant_stream.contract.model import Contract
from covenant_stream.contract.values import epoch_ms
from covenant_stream.contract.wording import as_json
from covenant_stream.dead_letters.envelope import EnvelopeWriter
from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.natives import json_value
from covenant_stream.engine.report import Report
from covenant_stream.engine.rows import Rows, Values
from covenant_stream.engine.verdict import Verdict, Violation
from covenant_stream.errors import CovenantError, InputError
from covenant_stream.files.checking import check_source
from covenant_stream.files.readers.objects import (
    BATCH_RECORDS,
    in_batches,
    is_frame,
    is_json_text,
    payload_of,
)
from covenant_stream.files.source import ReadOptions
from covenant_stream.unique.keys import UniqueJudge


@dataclass(frozen=True, slots=True)
class Result:
    """The verdict on one record. It is true if the record may go on."""

    record: Any
    """As it was given."""
    row: int
    """How many records the validator had seen before it."""
    passed: bool = True
    violations: Sequence[Violation] = ()
    """Under `warn`, a record passes with violations."""
    dead_letter: bytes | None = None
    """The envelope, as one line of JSON, if there are violations."""

    def __bool__(self) -> bool:
        return self.passed


class Split(NamedTuple):
    clean: Any
    """What may go on: a list for records, a `pyarrow.Table` for a data frame."""
    dead_letters: list[bytes]


class Validator:
    """Judges records as `covenant gate` does, remembering unique keys for the contract's window.

    It is not thread-safe. A pickled copy remembers no keys.
    """

    def __init__(self, contract: Contract, model: str | None = None, *, unique: bool = True) -> None:
        self._judge = UniqueJudge(Judge(contract, model), unique=unique)
        self._envelopes = EnvelopeWriter(contract, self._judge.model.name)
        self._rows = 0

    def __getstate__(self) -> tuple[Contract, str, bool]:
        return self._judge.contract, self._judge.model.name, bool(self._judge.keys)

    def __setstate__(self, state: tuple[Contract, str, bool]) -> None:
        contract, model, unique = state
        Validator.__init__(self, contract, model, unique=unique)

    def judge(self, record: Any) -> Result:
        """`record` is a mapping, or JSON text as bytes or str."""
        return self._results([record], is_json_text(record))[0]

    def judge_all(self, records: Iterable[Any], *, batch_size: int = BATCH_RECORDS) -> Iterator[Result]:
        """One result for each record, in order. It reads up to `batch_size` records ahead."""
        for batch in in_batches(records, batch_size):
            for are_text, alike in groupby(batch, is_json_text):
                yield from self._results(list(alike), are_text)

    def split(self, data: Any) -> Split:
        """Part records, or a data frame's rows, into those that may go on and dead letters."""
        if is_frame(data):
            return self._split_frame(data)
        results = list(self.judge_all(data))
        clean = [result.record for result in results if result.passed]
        return Split(clean, [result.dead_letter for result in results if result.dead_letter])

    def _results(self, records: list[Any], are_text: bool) -> list[Result]:
        origins = self._next_rows(len(records))
        batch = (
            Batch(list(map(payload_of, records)), origins)
            if are_text
            else Values(list(map(json_value, records)), origins)
        )
        results = list(map(Result, records, origins.offsets))
        for verdict, envelope in self._judge_and_wrap(batch):
            index = verdict.index
            results[index] = Result(
                records[index], origins.offsets[index], not verdict.blocked, verdict.violations, envelope
            )
        return results

    def _split_frame(self, frame: Any) -> Split:
        from covenant_stream.files.columns.rows import TableRows
        from covenant_stream.files.row_filter import RowFilter

        dead_letters: list[bytes] = []
        try:
            row_filter = RowFilter(frame)
            for table in row_filter.tables():
                rows = TableRows(table, self._judge.model.root, self._next_rows(len(table.batch)))
                wrapped = self._judge_and_wrap(rows)
                dead_letters += [envelope for _, envelope in wrapped]
                row_filter.keep_all_but({verdict.index for verdict, _ in wrapped if verdict.blocked})
        except InputError as error:
            raise CovenantError(f"<{type(frame).__name__}>: {error}") from error
        return Split(row_filter.kept(), dead_letters)

    def _next_rows(self, count: int) -> Origins:
        self._rows += count
        return Origins(range(self._rows - count, self._rows), now_ms())

    def _judge_and_wrap(self, batch: Batch | Rows) -> list[tuple[Verdict, bytes]]:
        verdicts, origins = self._judge.judge(batch).verdicts, batch.origins
        if isinstance(batch, Rows):
            # These records never were text, so their envelopes get the JSON that would be written for them.
            records = dict(batch.read([verdict.index for verdict in verdicts]))
            for verdict in verdicts:
                verdict.payload = verdict.json = as_json(records[verdict.index]).encode()
        render = self._envelopes.render
        return [(each, render(each, origins.offsets[each.index], origins.now_ms)) for each in verdicts]


def check(
    data: Any,
    contract: Contract,
    model: str | None = None,
    *,
    data_format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int | None = None,
    decimal_comma: bool | None = None,
    catalog: str | None = None,
    snapshot: int | None = None,
    now: datetime | None = None,
) -> Report:
    """Check one file, Iceberg table, data frame or iterable of records, as `covenant check` does.

    A data frame is anything with `__arrow_c_stream__`. Raises `CovenantError` if the data cannot be read.
    `now` is as `--now`; without a zone it is taken as UTC.
    """
    options = ReadOptions(data_format, encoding, delimiter, skip_rows, decimal_comma, catalog, snapshot)
    return check_source(
        data, contract, model, options, now_ms=None if now is None else epoch_ms(json_value(now))
    )


def assert_conforms(data: Any, contract: Contract, model: str | None = None, **reading: Any) -> None:
    """For tests: raises `AssertionError`, with the report as its text, unless `check` passes."""
    __tracebackhide__ = True  # So that pytest points at the caller.
    report = check(data, contract, model, **reading)
    if not report.passed:
        raise AssertionError(str(report))
