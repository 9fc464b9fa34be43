"""Checks a whole file or frame against a contract."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from covenant_stream import clock
from covenant_stream.contract.model import BLOCK, Contract, Model
from covenant_stream.engine.batch import Origins, Oversized
from covenant_stream.engine.judge import Input, Judge
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.quality import Measured, Meter
from covenant_stream.engine.report import Report
from covenant_stream.engine.rows import Values
from covenant_stream.files.inputs import open_source
from covenant_stream.files.source import Chunk, DataSource, ReadOptions, Table
from covenant_stream.unique.keys import UniqueJudge

OnProgress = Callable[[DataSource, int], None]
"""Told of the rows done so far."""


class CheckTime(NamedTuple):
    """When a check takes place."""

    now_ms: int
    is_arrival: bool
    """Whether the rows are said to have arrived then, so that they can be late."""


class SourceCheck:
    """Checks one file or frame: `feed` it each chunk, `finish` it, and read its `report`."""

    def __init__(
        self, contract: Contract, model: str | None, name: str, moment: CheckTime | None = None
    ) -> None:
        """Without a `moment`, thresholds and SLAs are left out."""
        chosen = contract.model(model)
        self._now_ms, is_arrival = moment or (0, False)
        self._meter = Meter(chosen) if moment and (chosen.quality or chosen.sla.freshness_ms) else None
        self._measured = Measured()
        self._judge = UniqueJudge(Judge(contract, model, lateness=is_arrival), expiring=False)
        self.report = Report(contract, chosen.name, name, contract.policy.max_violations)
        self._reported_columns: set[str] = set()

    def feed(self, chunk: Chunk) -> None:
        report = self.report
        faulty = self._report_columns(chunk) if isinstance(chunk, Table) else ()
        outcome = self._judge.judge(judge_input(chunk, self._judge.model, report.rows, self._now_ms, faulty))
        for verdict in outcome.verdicts:
            report.add(report.rows + verdict.index, verdict.violations)
        report.rows += outcome.count
        if self._meter and isinstance(chunk, Table):
            from covenant_stream.files.columns.measure import measure_table

            # A column's fault is reported once, but it is in every row.
            violating = outcome.count if faulty else len(outcome.verdicts)
            self._measured.add(measure_table(self._meter, chunk, violating, self._now_ms))
        elif self._meter:
            self._measured.add(self._meter.measure(outcome, self._now_ms))

    def finish(self) -> None:
        """Judge what can be said only of all rows together."""
        if self._meter:
            self.report.promises = self._meter.standings(self._measured, self._now_ms)

    def _report_columns(self, table: Table) -> Collection[str]:
        """Reports what is wrong with whole columns, once for the file, and gives their names."""
        from covenant_stream.files.columns.schema import column_violations

        report, model = self.report, self._judge.model
        if not report.notes and model.fields.keys().isdisjoint(table.batch.schema.names):
            report.notes.append("none of its columns is a field of the contract")
        blocks = report.contract.policy.on_violation == BLOCK
        faulty = column_violations(table.batch, model.root, table.is_text, blocks)
        report.add(None, [faulty[name] for name in faulty if name not in self._reported_columns])
        self._reported_columns.update(faulty)
        return faulty.keys()


def judge_input(
    chunk: Chunk, model: Model, first_row: int, now_ms: int, excused: Collection[str] = ()
) -> Input:
    if isinstance(chunk, bytes | Oversized):
        return Lines(chunk, first_row, now_ms)
    if isinstance(chunk, list):
        return Values(chunk, Origins(range(first_row, first_row + len(chunk)), now_ms))
    from covenant_stream.files.columns.rows import TableRows

    return TableRows(
        chunk, model.root, Origins(range(first_row, first_row + len(chunk.batch)), now_ms), excused
    )


def check_source(
    data: Any,
    contract: Contract,
    model: str | None,
    options: ReadOptions,
    progress: OnProgress | None = None,
    now_ms: int | None = None,
) -> Report:
    """`data` is whatever `open_source` takes. `now_ms` replaces the clock, and is when the rows arrived."""
    moment = CheckTime(clock.now_ms(), False) if now_ms is None else CheckTime(now_ms, True)
    with open_source(data, options, contract.model(model).fields) as source:
        check = SourceCheck(contract, model, source.name, moment)
        for chunk in source.chunks:
            check.feed(chunk)
            if progress:
                progress(source, check.report.rows)
    check.finish()
    check.report.notes += source.notes if check.report.rows else [*source.notes, "there are no records"]
    check.report.snapshot_id = source.snapshot_id
    return check.report


def share_budget(reports: list[Report], max_violations: int | None) -> None:
    """Judge the files of one run by the sum of their violations."""
    total = sum(report.blocking for report in reports)
    for report in reports:
        report.blocking_elsewhere = total - report.blocking
        if max_violations is not None:
            report.max_violations = max_violations
