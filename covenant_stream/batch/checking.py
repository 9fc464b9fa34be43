"""Checks a whole file or frame against a contract."""

from collections.abc import Callable
from typing import Any, NamedTuple

from covenant_stream import clock
from covenant_stream.batch.inputs import open_source
from covenant_stream.batch.source import Chunk, ReadOptions, Source, Table
from covenant_stream.contract.model import BLOCK, Contract
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.quality import Measured, Meter
from covenant_stream.engine.report import Report
from covenant_stream.engine.verdict import Outcome
from covenant_stream.engine.window.protocol import Origins, Window

Progress = Callable[[Source, int], None]
"""Told of the rows done so far."""


class Moment(NamedTuple):
    """When a check takes place."""

    now_ms: int
    is_arrival: bool
    """Whether the rows are said to have arrived then, so that they can be late."""


class SourceCheck:
    """One contract's check of one source. Several can be fed the same chunks."""

    def __init__(
        self, contract: Contract, model: str | None, name: str, moment: Moment | None = None
    ) -> None:
        """Without a `moment`, thresholds and SLAs are left out."""
        chosen = contract.model(model)
        window: Window | None = None
        if chosen.has_unique_keys:
            from covenant_stream.engine.window.memory import MemoryWindow

            window = MemoryWindow(None)
        self._now_ms, self._lateness = moment or (0, False)
        self._meter = meter = (
            Meter(chosen) if moment and (chosen.quality or chosen.sla.freshness_ms) else None
        )
        self._measured = Measured()
        keep_records = meter is not None and meter.needs_records
        self.judge = Judge(contract, model, window=window, keep_records=keep_records, lateness=self._lateness)
        self.report = Report(contract, chosen.name, name, contract.policy.max_violations)
        self._reported_columns: set[str] = set()

    def feed(self, chunk: Chunk) -> Outcome:
        """Every row of every format passes through here. The outcome starts at what was `report.rows`."""
        if isinstance(chunk, Table):
            return self._count(self._judge_table(chunk))
        if isinstance(chunk, list):
            outcome = self.judge.judge_records(chunk, self._origins(len(chunk)))
        else:
            outcome, _ = self.judge.judge_lines(chunk, self.report.rows, self._now_ms)
        if self._meter:
            self._measured.add(self._meter.measure(outcome, self._now_ms))
        return self._count(outcome)

    def finish(self) -> None:
        """Judge what can be said only of all rows together."""
        if self._meter:
            self.report.promises = self._meter.standings(self._measured, self._now_ms)

    def _origins(self, count: int) -> Origins:
        return Origins(range(self.report.rows, self.report.rows + count), self._now_ms)

    def _count(self, outcome: Outcome) -> Outcome:
        report = self.report
        if self.judge.window is not None:
            self.judge.window.commit()
        for verdict in outcome.verdicts:
            report.add(report.rows + verdict.index, verdict.violations)
        report.rows += outcome.count
        return outcome

    def _judge_table(self, table: Table) -> Outcome:
        from covenant_stream.batch.columns.judge import judge_table
        from covenant_stream.batch.columns.schema import column_violations

        report = self.report
        if not report.notes and self.judge.model.fields.keys().isdisjoint(table.batch.schema.names):
            report.notes.append("none of its columns is a field of the contract")
        blocks = report.contract.policy.on_violation == BLOCK
        faulty = column_violations(table.batch, self.judge.model.root, table.is_text, blocks)
        report.add(None, [faulty[name] for name in faulty if name not in self._reported_columns])
        self._reported_columns.update(faulty)
        outcome = judge_table(
            self.judge, table, self._origins(len(table.batch)), faulty.keys(), self._lateness
        )
        if self._meter:
            from covenant_stream.batch.columns.measure import measure_table

            # A column's fault is reported once, but it is in every row.
            violating = outcome.count if faulty else len(outcome.verdicts)
            self._measured.add(measure_table(self._meter, table, violating, self._now_ms))
        return outcome


def check_source(
    data: Any,
    contract: Contract,
    model: str | None,
    options: ReadOptions,
    progress: Progress | None = None,
    now_ms: int | None = None,
) -> Report:
    """`data` is whatever `open_source` takes. `now_ms` replaces the clock, and is when the rows arrived."""
    moment = Moment(clock.now_ms(), False) if now_ms is None else Moment(now_ms, True)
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
