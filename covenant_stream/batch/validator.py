"""The gate as a Python object."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from covenant_stream.batch.readers.objects import (
    BATCH_RECORDS,
    in_batches,
    is_frame,
    is_json_text,
    payload_of,
)
from covenant_stream.batch.source import UnreadableError
from covenant_stream.clock import now_ms
from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import as_json
from covenant_stream.engine.envelope import EnvelopeWriter
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.natives import json_value
from covenant_stream.engine.verdict import Batch, Outcome, Verdict, Violation
from covenant_stream.engine.window.protocol import Origins, Window
from covenant_stream.errors import CovenantError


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
        chosen = contract.model(model)
        window: Window | None = None
        if unique and chosen.has_unique_keys:
            from covenant_stream.engine.window.memory import MemoryWindow

            window = MemoryWindow(contract.policy.unique_window)
        self._judge = Judge(contract, chosen.name, window=window)
        self._envelopes = EnvelopeWriter(contract, chosen.name)
        self._rows = 0

    def __getstate__(self) -> tuple[Contract, str, bool]:
        return self._judge.contract, self._judge.model.name, self._judge.window is not None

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
        if are_text:
            outcome = self._judge.judge(Batch(list(map(payload_of, records)), origins))
        else:
            values = list(map(json_value, records))
            outcome = self._judge.judge_records(values, origins)
            outcome.records = values
        results = list(map(Result, records, origins.offsets))
        for verdict, envelope in self._settle(outcome, origins):
            index = verdict.index
            results[index] = Result(
                records[index], origins.offsets[index], not verdict.blocked, verdict.violations, envelope
            )
        return results

    def _split_frame(self, frame: Any) -> Split:
        from covenant_stream.batch.columns.judge import judge_table
        from covenant_stream.batch.columns.sieve import Sieve

        dead_letters: list[bytes] = []
        try:
            sieve = Sieve(frame)
            for table in sieve.tables():
                origins = self._next_rows(len(table.batch))
                outcome = judge_table(self._judge, table, origins, lateness=True)
                dead_letters += [envelope for _, envelope in self._settle(outcome, origins)]
                sieve.keep_all_but({verdict.index for verdict in outcome.verdicts if verdict.blocked})
        except UnreadableError as error:
            raise CovenantError(f"<{type(frame).__name__}>: {error}") from error
        return Split(sieve.kept(), dead_letters)

    def _next_rows(self, count: int) -> Origins:
        self._rows += count
        return Origins(range(self._rows - count, self._rows), now_ms())

    def _settle(self, outcome: Outcome, origins: Origins) -> list[tuple[Verdict, bytes]]:
        """Make the batch's claims permanent, and wrap what broke a rule."""
        if self._judge.window is not None:
            self._judge.window.commit()
        wrapped = []
        for verdict in outcome.verdicts:
            if outcome.records:
                verdict.payload = verdict.json = as_json(outcome.records[verdict.index]).encode()
            row = origins.offsets[verdict.index]
            wrapped.append((verdict, self._envelopes.render(verdict, row, origins.now_ms)))
        return wrapped
