"""Checks a whole file or frame against a contract."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from covenant_stream import clock
from covenant_stream.contract.model import BLOCK, EVERY_MODEL, PASS, UNKNOWN_MODEL, Contract, Field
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
        self,
        contract: Contract,
        model: str | None,
        name: str,
        moment: CheckTime,
        also_accept: Sequence[Contract] = (),
    ) -> None:
        self._now_ms, is_arrival = moment
        judge = Judge(contract, model, also_accept=also_accept, lateness=is_arrival)
        judge.require_selectors(has_headers=False, has_schemas=False)
        self._judge = UniqueJudge(judge, expiring=False)
        self._meters = {
            Meter(each): Measured()
            for each in contract.enforced(model)
            if each.quality or each.sla.freshness_ms
        }
        self.report = Report(contract, judge.model_name, name, contract.policy.max_violations)
        self._reported_columns: set[str] = set()

    def feed(self, chunk: Chunk) -> None:
        report, judge = self.report, self._judge.plain
        # Where rows differ in their model or version, no column can be at fault as a whole.
        one_model = report.model != EVERY_MODEL and not judge.older
        faulty = self._report_columns(chunk) if isinstance(chunk, Table) and one_model else ()
        outcome = self._judge.judge(judge_input(chunk, judge.root, report.rows, self._now_ms, faulty))
        for verdict in outcome.verdicts:
            report.add(report.rows + verdict.index, verdict.violations)
        report.rows += outcome.count
        report.notes += sorted(outcome.unjudged.difference(report.notes))
        for part in outcome.parts:
            if report.model == EVERY_MODEL and part.records:
                report.rows_by_model[part.scope.model.name] += part.records
            if judge.older and part.scope.model.name != UNKNOWN_MODEL:
                passed = part.records - sum(verdict.blocked for verdict in part.verdicts)
                report.passed_by_version[part.scope.contract.version] += passed
        for meter, measured in self._meters.items():
            if isinstance(chunk, Table):
                from covenant_stream.files.columns.measure import measure_table

                for rows, faulted in meter.parts_of(outcome):
                    # A column's fault is reported once, but it is in every row.
                    measured.add(
                        measure_table(meter, rows, rows.count if faulty else len(faulted), self._now_ms)
                    )
            else:
                measured.add(meter.measure(outcome, self._now_ms))

    def finish(self) -> None:
        """Judge what can be said only of all rows together."""
        report = self.report
        for meter, measured in self._meters.items():
            model = meter.model.name if report.model == EVERY_MODEL else None
            report.promises += [
                each._replace(model=model) for each in meter.standings(measured, self._now_ms)
            ]
        if report.contract.policy.for_unknown_model == PASS and report.rows_by_model[UNKNOWN_MODEL]:
            report.notes.append(
                f"the rows under {UNKNOWN_MODEL} select no model, so no model's rules judged them"
            )

    def _report_columns(self, table: Table) -> Collection[str]:
        """Reports what is wrong with whole columns, once for the file, and gives their names."""
        from covenant_stream.files.columns.schema import column_violations

        report, root = self.report, self._judge.plain.root
        if not report.notes and root.fields.keys().isdisjoint(table.batch.schema.names):
            report.notes.append("none of its columns is a field of the contract")
        blocks = report.contract.policy.on_violation == BLOCK
        faulty = column_violations(table.batch, root, table.is_text, blocks)
        report.add(None, [faulty[name] for name in faulty if name not in self._reported_columns])
        self._reported_columns.update(faulty)
        return faulty.keys()


def judge_input(
    chunk: Chunk, root: Field, first_row: int, now_ms: int, excused: Collection[str] = ()
) -> Input:
    if isinstance(chunk, bytes | Oversized):
        return Lines(chunk, first_row, now_ms)
    if isinstance(chunk, list):
        return Values(chunk, Origins(range(first_row, first_row + len(chunk)), now_ms))
    from covenant_stream.files.columns.rows import TableRows

    return TableRows(chunk, root, Origins(range(first_row, first_row + len(chunk.batch)), now_ms), excused)


def check_source(
    data: Any,
    contract: Contract,
    model: str | None,
    options: ReadOptions,
    progress: OnProgress | None = None,
    now_ms: int | None = None,
    also_accept: Sequence[Contract] = (),
) -> Report:
    """`data` is whatever `open_source` takes. `now_ms` replaces the clock, and is when the rows arrived."""
    moment = CheckTime(clock.now_ms(), False) if now_ms is None else CheckTime(now_ms, True)
    columns = {name for each in contract.enforced(model) for name in each.fields}
    with open_source(data, options, columns) as source:
        check = SourceCheck(contract, model, source.name, moment, also_accept)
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
