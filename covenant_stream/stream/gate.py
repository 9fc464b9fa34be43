"""A judge that stays up: it reloads its contract, keeps its window, and counts what commits."""

import logging
import time
from collections.abc import Callable, Sequence

from covenant_stream.contract.loading import parse_contract
from covenant_stream.contract.model import Contract, Model, UniqueWindow
from covenant_stream.engine.envelope import EnvelopeWriter
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.verdict import Batch, Outcome, Oversized
from covenant_stream.engine.window.protocol import Window
from covenant_stream.errors import CovenantError
from covenant_stream.stream.decoding import Decoders
from covenant_stream.stream.observer import Observer, Tally
from covenant_stream.stream.options import GateOptions
from covenant_stream.stream.reload import FileWatch

log = logging.getLogger(__name__)


def memory_window(limits: UniqueWindow) -> Window:
    # Imported here so that a gate without unique keys does not load NumPy.
    from covenant_stream.engine.window.memory import MemoryWindow

    return MemoryWindow(limits)


class Gate:
    """Used by one thread: `refresh` between batches, `judge` each, then `commit` or `abort` them all."""

    envelopes: EnvelopeWriter
    """Writes the dead letters of the batch judged last; ask again after each `refresh`."""

    def __init__(
        self,
        options: GateOptions,
        observers: Sequence[Observer] = (),
        open_window: Callable[[UniqueWindow], Window] = memory_window,
        dead_letters_logged: bool = False,
    ) -> None:
        """`open_window` is called once, when a contract first has unique keys; that may be on a reload."""
        self._options = options
        self._observers = observers
        self._open_window = open_window
        self._dead_letters_logged = dead_letters_logged
        self._decoders = Decoders(options)
        self._watch = FileWatch(options.contract)
        self._pending: list[Tally] = []
        self._eviction_logged = False
        self.window: Window | None = None
        self._enforce(self._parse())

    @property
    def contract(self) -> Contract:
        return self._judge.contract

    @property
    def model(self) -> Model:
        return self._judge.model

    @property
    def reads_headers(self) -> bool:
        """Whether `Batch.headers` must be filled in."""
        return self._judge.decoder is not None

    @property
    def hold(self) -> str | None:
        """Why no records should be offered for now, if so. Keep calling `refresh`, which lifts it."""
        return None

    def refresh(self, force: bool = False) -> bool:
        """Put a changed contract in force, and say whether that happened. Call it several times a second.

        `force` is for SIGHUP: it reads the file at once.
        """
        for observer in self._observers:
            observer.tick()
        try:
            if not self._watch.changed(time.monotonic(), force):
                return False
            self._enforce(self._parse())
        except CovenantError as error:
            log.error(
                "contract not reloaded; %s v%s stays in force: %s",
                self.contract.id,
                self.contract.version,
                error,
            )
            for observer in self._observers:
                observer.reload_refused(self.contract, str(error))
            return False
        log.info("contract reloaded: %s v%s is in force", self.contract.id, self.contract.version)
        return True

    def judge(self, batch: Batch) -> Outcome:
        """May raise `UnavailableError`, in which case nothing was staged or counted."""
        started = time.perf_counter()
        outcome = self._judge.judge(batch)
        self._count(outcome, started)
        return outcome

    def judge_lines(self, lines: bytes | Oversized, first_row: int, now_ms: int) -> tuple[Outcome, bytes]:
        """As `Judge.judge_lines`."""
        started = time.perf_counter()
        outcome, forwarded = self._judge.judge_lines(lines, first_row, now_ms)
        self._count(outcome, started)
        return outcome, forwarded

    def commit(self) -> None:
        """Everything judged since the last commit or abort has been delivered."""
        if self.window is not None:
            self.window.commit()
            if self.window.evicted_early and not self._eviction_logged:
                self._eviction_logged = True
                log.warning(
                    "the uniqueness window of %s is full, so its oldest keys are dropped early and a repeat of "
                    "one would pass: raise policy.unique_window.max_keys or shorten its duration",
                    self.contract.id,
                )
        pending, self._pending = self._pending, []
        for tally in pending:
            for observer in self._observers:
                observer.committed(tally, self.window)

    def abort(self) -> None:
        """Forget everything judged since the last commit: it will be offered again."""
        if self.window is not None:
            self.window.abort()
        self._pending = []

    def close(self) -> None:
        for observer in self._observers:
            observer.close()

    def _parse(self) -> Contract:
        return parse_contract(
            self._watch.text, str(self._options.contract), allow_unenforced=self._options.allow_unenforced
        )

    def _enforce(self, contract: Contract) -> None:
        options = self._options
        model = contract.model(options.model)
        decoder = self._decoders.for_model(model)
        judge = Judge(contract, model.name, decoder=decoder, fast_path=not options.no_fast_path)
        if model.has_unique_keys and not options.no_unique:
            if self.window is None:
                self.window = self._open_window(contract.policy.unique_window)
            else:
                self.window.configure(contract.policy.unique_window)
            judge.window = self.window
        self._judge = judge
        hidden = self._dead_letters_logged and model.root.holds_sensitive()
        self.envelopes = EnvelopeWriter(
            contract, model.name, omit_payload=hidden or options.dlq_payload == "omit"
        )
        for observer in self._observers:
            observer.contract_live(contract, model.name)

    def _count(self, outcome: Outcome, started: float) -> None:
        if not self._pending or self._pending[-1].contract is not self.contract:
            self._pending.append(Tally(self.contract, self.model.name))
        self._pending[-1].add(outcome, time.perf_counter() - started)
