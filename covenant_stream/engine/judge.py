"""The one judge. The worker, the pipe, the file check and the library all get their verdicts here."""

from typing import Any

from covenant_stream.contract.model import Contract
from covenant_stream.engine.batch import Batch, Decoder
from covenant_stream.engine.judgement import Judgement
from covenant_stream.engine.lines import Lines
from covenant_stream.engine.payload_rows import DecodedRows, JsonRows, OversizedRow
from covenant_stream.engine.reading import needs_exact_digits
from covenant_stream.engine.record_check import RecordCheck
from covenant_stream.engine.relations import Relations
from covenant_stream.engine.rows import Accelerator, Rows
from covenant_stream.engine.verdict import Outcome

Input = Batch | Lines | Rows


class Judge:
    """Holds batches to one model of a contract, in stages:

    read    bytes become values, or a decoder makes them
    prove   an accelerator clears the rows that it is sure of
    check   the other rows' fields get the exact check, which alone words a violation
    relate  checks across fields and lateness run on every row, however it was cleared

    It owns the compiled model and the accelerators, and remembers no record. So the last stages are its
    caller's: refusing a batch or a record (`gate`), claiming unique keys (`unique.keys`), and taking the
    verdicts from the `Judgement`.
    """

    def __init__(
        self,
        contract: Contract,
        model: str | None = None,
        *,
        decoder: Decoder | None = None,
        fast_path: bool = True,
        lateness: bool = True,
    ) -> None:
        """`lateness=False` is for data that has no time of arrival."""
        self.contract = contract
        self.model = chosen = contract.model(model)
        self.record_check = RecordCheck(chosen, contract.policy)
        self._relations = Relations(chosen, self.record_check, lateness)
        self._decoder, self._fast_path = decoder, fast_path
        self._exact_digits = needs_exact_digits(chosen)
        self._reads_again = bool(chosen.has_unique_keys or chosen.checks or chosen.quality or any(chosen.sla))
        self._accelerators: dict[Any, Accelerator] = {}

    def judge(self, batch: Input) -> Outcome:
        """The verdicts of all rules but uniqueness."""
        return self.examine(batch).outcome()

    def examine(self, batch: Input) -> Judgement:
        """Raises `UnavailableError` if the decoder does."""
        rows = self._read(batch)
        accelerator = self._accelerator(rows)
        rows.proof = accelerator.prove(rows) if accelerator else None
        # A blank line is never proved, so a run that is all clean need not be searched for one.
        if isinstance(batch, Lines) and batch.drop_blanks(rows.unproved):
            return self.examine(batch)
        judgement = Judgement(rows, self.record_check.check_rows(rows))
        if accelerator:
            accelerator.learn(rows, judgement.violations)
        self._relations.relate(judgement)
        return judgement

    def _read(self, batch: Input) -> Rows:
        if isinstance(batch, Rows):
            return batch
        if isinstance(batch, Lines) and batch.oversized:
            return OversizedRow(batch, batch.oversized)
        if self._decoder is None:
            return JsonRows(batch, self._exact_digits, self._reads_again)
        if isinstance(batch, Lines):
            batch.drop_blanks(range(len(batch.payloads)))
            batch = Batch(batch.payloads, batch.origins)
        return DecodedRows(batch, self._decoder(batch))

    def _accelerator(self, rows: Rows) -> Accelerator | None:
        make = rows.accelerator
        if make and self._fast_path and make not in self._accelerators:
            self._accelerators[make] = make(self.model)
        return self._accelerators.get(make)
