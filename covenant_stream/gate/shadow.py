"""A candidate contract that judges the same records as the live one, and changes nothing."""

import logging
from collections import Counter

from covenant_stream.config.gate import GateOptions
from covenant_stream.contract.model import Contract
from covenant_stream.engine.judge import Input, Judge
from covenant_stream.engine.verdict import Outcome, Violation
from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.formats.decoders import Decoders
from covenant_stream.gate.contract_file import ContractFile
from covenant_stream.observe.observer import Tally
from covenant_stream.unique.keys import unique_keys

log = logging.getLogger(__name__)


class Shadow:
    """It has no uniqueness window. Of a key that both contracts have, it takes the live one's findings."""

    def __init__(self, file: ContractFile, options: GateOptions, decoders: Decoders) -> None:
        self._options, self._decoders = options, decoders
        self._file = file
        self._load(self._file.read())

    @property
    def contract(self) -> Contract:
        return self._judge.contract

    def refresh(self, force: bool) -> bool:
        """Whether a changed candidate was loaded. A bad one leaves the last good one in place."""
        try:
            if (candidate := self._file.successor(self.contract, force)) is None:
                return False
            self._load(candidate)
        except CovenantError as error:
            log.error("shadow contract not reloaded; v%s stays in shadow: %s", self.contract.version, error)
            return False
        log.info("shadow contract reloaded: %s v%s", self.contract.id, self.contract.version)
        return True

    def compare(self, batch: Input, live: Outcome, tally: Tally) -> None:
        try:
            outcome = self._judge.judge(batch)
        except UnavailableError:
            # The live contract had all that it needed, and must not wait for its shadow.
            return
        found: dict[int, list[tuple[Violation, bool]]] = {
            verdict.index: [(violation, violation.blocks) for violation in verdict.violations]
            for verdict in outcome.verdicts
        }
        for verdict in live.verdicts if self._keys else ():
            for violation in verdict.violations:
                if (blocks := self._keys.get((violation.label, violation.rule))) is not None:
                    found.setdefault(verdict.index, []).append((violation, blocks))
        before = {verdict.index: "blocked" if verdict.blocked else "warned" for verdict in live.verdicts}
        after = {
            index: "blocked" if any(blocks for _, blocks in each) else "warned"
            for index, each in found.items()
        }
        touched = before.keys() | after.keys()
        pairs = Counter((before.get(index, "passed"), after.get(index, "passed")) for index in touched)
        pairs["passed", "passed"] = max(live.count - live.tombstones - len(touched), 0)
        tally.shadow_records.update(pairs)
        for violations in found.values():
            for violation, _ in violations:
                tally.shadow_violations[violation.label, violation.rule] += violation.count

    def _load(self, contract: Contract) -> None:
        options = self._options
        model = contract.model(options.model)
        decoder = self._decoders.for_model(model)
        self._judge = Judge(contract, model.name, decoder=decoder, fast_path=not options.no_fast_path)
        self._keys = {(key.label, key.rule): key.blocks for key in unique_keys(self._judge)}
