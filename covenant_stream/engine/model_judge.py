"""The stages that rows pass through once their model is known: prove, check and relate."""

from collections.abc import Sequence
from typing import Any

from covenant_stream.contract.model import Contract, Model
from covenant_stream.engine.batch import Batch
from covenant_stream.engine.fast.screen import Screen
from covenant_stream.engine.judgement import Part
from covenant_stream.engine.key_and_headers import KeyAndHeaders
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.payload_rows import JsonRows, Reader
from covenant_stream.engine.record_check import RecordCheck
from covenant_stream.engine.relations import Relations
from covenant_stream.engine.rows import Accelerator, Rows
from covenant_stream.engine.verdict import Scope
from covenant_stream.engine.workload import Workload


class ModelJudge:
    """One compiled model, and an accelerator for each kind of rows that it has met. A `Judge` drives it."""

    def __init__(
        self, contract: Contract, model: Model, reader: Reader, fast_path: bool, lateness: bool
    ) -> None:
        self.scope = Scope(contract, model)
        self.record_check = RecordCheck(model, contract.policy)
        self.key_and_headers = KeyAndHeaders(model, self.record_check.places[()])
        self._relations = Relations(model, self.record_check, lateness, fast_path)
        self._reader, self._fast_path = reader, fast_path
        self._screen = Screen(model.root)
        self._accelerators: dict[Any, Accelerator] = {}

    def examine(self, batch: Batch | Lines | Rows, indexes: Sequence[int] | None, workload: Workload) -> Part:
        rows = self._reader.read(batch, self.scope.model)
        accelerator = self._accelerator(rows)
        rows.proof = accelerator.prove(rows) if accelerator else None
        # A blank line is never proved, so a run that is all clean need not be searched for one.
        if rows.drop_blanks():
            return self.examine(rows, indexes, workload)
        doubtful = rows.unproved
        if self._fast_path and isinstance(rows, JsonRows):
            doubtful = self._screen.doubtful(doubtful, rows.read_roughly(doubtful))
        violations = self.record_check.check_rows(rows, doubtful, workload)
        self._screen.learn(len(doubtful) - len(violations))
        part = Part(self.scope, rows, indexes or range(rows.count), violations, workload=workload)
        if accelerator:
            accelerator.learn(rows, part.violations)
        self.key_and_headers.check(part, self._relations.reads_key_or_headers)
        self._relations.relate(part)
        return part

    def _accelerator(self, rows: Rows) -> Accelerator | None:
        make = rows.accelerator
        if make and self._fast_path and make not in self._accelerators:
            self._accelerators[make] = make(self.scope.model)
        return self._accelerators.get(make)
