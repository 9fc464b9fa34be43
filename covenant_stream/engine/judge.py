"""The one judge. The worker, the pipe, the file check and the library all get their verdicts here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from covenant_stream.contract.model import Contract
from covenant_stream.engine.fast.prover import Proof, Prover
from covenant_stream.engine.payloads import (
    MAX_RECORD_BYTES,
    SHALLOW_BYTES,
    TOO_DEEP,
    occurrences,
    too_deep,
    why_unreadable,
    with_exact_digits,
)
from covenant_stream.engine.record_check import RecordCheck
from covenant_stream.engine.verdict import Batch, Decoded, Decoder, Outcome, Oversized, Verdict, Violation
from covenant_stream.engine.window.protocol import Claims, KeyColumn, Origins, Window


@dataclass(slots=True)
class _Case:
    """What is known so far of the batch being judged. Keys are indexes in it."""

    batch: Batch
    outcome: Outcome
    violations: dict[int, list[Violation]] = field(default_factory=dict)
    records: dict[int, Any] = field(default_factory=dict)
    """Parsed records, where something after the record check needs them."""
    unreadable: set[int] = field(default_factory=set)
    decoded: Decoded | None = None
    proof: Proof | None = None

    def add(self, index: int, violation: Violation) -> None:
        found = self.violations.setdefault(index, [])
        place = next((at for at, other in enumerate(found) if other.order > violation.order), len(found))
        found.insert(place, violation)


class _Lines(Sequence[bytes]):
    """A run's lines, split only if one is asked for: a clean run never is."""

    def __init__(self, run: bytes, count: int) -> None:
        self._run = run
        self._count = count
        self._lines: list[bytes] | None = None

    def split(self) -> list[bytes]:
        if self._lines is None:
            self._lines = self._run.split(b"\n")
        return self._lines

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self.split()[index]


class Judge:
    def __init__(
        self,
        contract: Contract,
        model: str | None = None,
        *,
        window: Window | None = None,
        decoder: Decoder | None = None,
        fast_path: bool = True,
        keep_records: bool = False,
        lateness: bool = True,
    ) -> None:
        """Without a `window`, unique keys are not checked; its owner commits or aborts it.

        `keep_records` fills in `Outcome.records`. `lateness=False` is for data that has no arrival time.
        """
        self.contract = contract
        self.model = contract.model(model)
        self.window = window
        self.decoder = decoder
        self.record_check = RecordCheck(self.model, contract.policy)
        self._keep_records = keep_records
        self._lateness = lateness and self.model.sla.late_data_window_ms is not None
        parses_anyway = decoder or keep_records or self._lateness or self.model.checks
        self._prover = Prover(self.model) if fast_path and not parses_anyway else None

    def judge(self, batch: Batch) -> Outcome:
        """Raises `UnavailableError`, having staged nothing, if the decoder or the window does."""
        case = _Case(batch, Outcome(len(batch.payloads)))
        if self.decoder:
            case.outcome.tombstones = batch.payloads.count(None)
            self._check_decoded(case, self.decoder(batch))
        else:
            case.proof = self._prover.prove_payloads(batch.payloads) if self._prover else None
            self._check_json(case, batch.payloads)
        return self._conclude(case)

    def judge_records(self, records: Sequence[Any], origins: Origins) -> Outcome:
        """Judge JSON values (see `natives`). Their verdicts carry no payload."""
        case = _Case(Batch([None] * len(records), origins), Outcome(len(records)))
        case.records = dict(enumerate(records))
        results = map(self.record_check.check, records)
        case.violations = {index: found for index, found in enumerate(results) if found}
        return self._conclude(case)

    def judge_lines(self, run: bytes | Oversized, first_row: int, now_ms: int) -> tuple[Outcome, bytes]:
        """Judge a run from `LineSplitter`, and give the lines that go on. Blank lines are not rows."""
        if isinstance(run, Oversized):
            return Outcome(1, [Verdict(0, _oversized(run.size), True, run)], records=[None]), b""
        proof = self._prover.prove_lines(run) if self._prover else None
        lines = _Lines(run, proof.count if proof else occurrences(b"\n", run))
        unproved = proof.unproved if proof else range(len(lines))
        if unproved and not all(map(bytes.strip, map(lines.split().__getitem__, unproved))):
            kept = b"".join(line + b"\n" for line in lines.split() if line.strip())
            return self.judge_lines(kept, first_row, now_ms)
        payloads = lines.split()[:-1] if unproved else lines
        batch = Batch(payloads, Origins(range(first_row, first_row + len(lines)), now_ms))
        if self.decoder:
            outcome = self.judge(batch)
        else:
            case = _Case(batch, Outcome(len(lines)), proof=proof)
            self._check_json(case, payloads)
            outcome = self._conclude(case)
        blocked = [verdict.index for verdict in outcome.verdicts if verdict.blocked]
        if not blocked:
            return outcome, run
        passing = lines.split().copy()
        for index in reversed(blocked):
            del passing[index]
        return outcome, b"\n".join(passing)

    def _check_json(self, case: _Case, payloads: Sequence[bytes | None]) -> None:
        check, needs_digits, loads = self.record_check.check, self.record_check.needs_digits, orjson.loads
        violations, records = case.violations, case.records
        keep = self._keep_records or self._lateness or self.window is not None
        unproved = case.proof.unproved if case.proof else range(len(payloads))
        for index in unproved:
            payload = payloads[index]
            if payload is None:
                case.outcome.tombstones += 1
                continue
            size = len(payload)
            if size > MAX_RECORD_BYTES:
                violations[index] = _oversized(size)
                case.unreadable.add(index)
                continue
            try:
                record = loads(payload)
            except orjson.JSONDecodeError as error:
                headers = case.batch.headers[index] if case.batch.headers else None
                self._unreadable(case, index, why_unreadable(payload, error, headers))
                continue
            if size > SHALLOW_BYTES and too_deep(payload, record):
                self._unreadable(case, index, TOO_DEEP)
                continue
            if needs_digits:
                record = with_exact_digits(payload, record)
            if found := check(record):
                violations[index] = found
            if keep:
                records[index] = record
        case.outcome.proved = len(payloads) - len(unproved)
        if self._prover and unproved:
            clean = (payloads[index] for index in unproved if index not in violations)
            self._prover.learn(len(unproved), filter(None, clean))

    def _check_decoded(self, case: _Case, decoded: Decoded) -> None:
        case.decoded = decoded
        case.outcome.skipped = self.record_check.skipped(decoded.withheld.values())
        check, unjudged = self.record_check.check, set(decoded.unjudged)
        for index, (payload, record) in enumerate(zip(case.batch.payloads, decoded.records, strict=True)):
            if index in decoded.unreadable:
                self._unreadable(case, index, decoded.unreadable[index])
            elif payload is not None and index not in unjudged:
                case.records[index] = record
                found = check(record)
                if found and index in decoded.withheld:
                    found = self.record_check.despite(found, decoded.withheld[index])
                if found:
                    case.violations[index] = found

    def _unreadable(self, case: _Case, index: int, reason: str) -> None:
        case.violations[index] = self.record_check.unreadable(reason)
        case.unreadable.add(index)

    def _conclude(self, case: _Case) -> Outcome:
        """Add what depends on more than the record itself, and give the verdicts."""
        batch, outcome = case.batch, case.outcome
        for index, reason in batch.refused.items():
            outcome.tombstones -= batch.payloads[index] is None
            case.violations.setdefault(index, []).append(Violation("", "destination_refused", reason))
        if self._lateness:
            for index, record in case.records.items():
                for violation in self.record_check.lateness(record, _arrival(batch.origins, index)):
                    case.add(index, violation)
        if self.window is not None and self.record_check.unique_keys and outcome.count:
            self._check_unique(case, self.window)
        if self._keep_records:
            outcome.records = list(map(case.records.get, range(outcome.count)))
        render = case.decoded.render if case.decoded else None
        payloads, violations, unreadable = batch.payloads, case.violations, case.unreadable
        for index in sorted(violations):
            found, payload = violations[index], payloads[index]
            json = render(index) if render else None if index in unreadable else payload
            outcome.verdicts.append(
                Verdict(index, found, found[0].blocks or _any_blocks(found), payload, json)
            )
        return outcome

    def _check_unique(self, case: _Case, window: Window) -> None:
        keys, decoded = self.record_check.unique_keys, case.decoded or Decoded([])
        claims = Claims(
            self._key_columns(case),
            case.batch.origins,
            barred={index for index, found in case.violations.items() if _any_blocks(found)},
            releasing=decoded.releasing,
            replacing=decoded.replacing,
        )
        for repeat in window.claim(claims):
            record = self._record(case, repeat.record)
            case.add(
                repeat.record,
                keys[repeat.column].violation(record, repeat.first_partition, repeat.first_offset),
            )

    def _key_columns(self, case: _Case) -> list[KeyColumn]:
        if case.decoded:
            case_records = case.records | {
                index: case.decoded.records[index] for index in case.decoded.releasing
            }
        else:
            case_records = case.records
        columns = []
        for key in self.record_check.unique_keys:
            encoded: list[bytes | None] | None
            encoded = case.proof.raw_keys(key) if case.proof else [None] * case.outcome.count
            if encoded is None:
                encoded = [key.encode(self._record(case, index)) for index in range(case.outcome.count)]
            else:
                for index, record in case_records.items():
                    encoded[index] = key.encode(record)
            columns.append(key.column_of(encoded))
        return columns

    def _record(self, case: _Case, index: int) -> Any:
        """A record that the fast path proved clean is parsed only now."""
        payload = case.batch.payloads[index]
        if index not in case.records and index not in case.unreadable and payload is not None:
            record = orjson.loads(payload)
            case.records[index] = (
                with_exact_digits(payload, record) if self.record_check.needs_digits else record
            )
        return case.records.get(index)


def _any_blocks(violations: Iterable[Violation]) -> bool:
    return any(violation.blocks for violation in violations)


def _arrival(origins: Origins, index: int) -> int:
    stamp = -1 if origins.timestamps is None else origins.timestamps[index]
    return stamp if 0 <= stamp <= origins.now_ms else origins.now_ms


def _oversized(size: int) -> list[Violation]:
    limit = f"{MAX_RECORD_BYTES >> 20} MiB"
    return [Violation("", "record_not_object", f"the record is {size} bytes long, over the limit of {limit}")]
