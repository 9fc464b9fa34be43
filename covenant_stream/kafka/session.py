"""The only owner of commits: it judges records in cycles, and ends each with a commit or a rollback.

Whatever waits on a server is a step that can be tried again, so the loop keeps turning, and keeps its
place in the group, through any outage. All I/O goes through `ports` and the writer.
"""

from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from covenant_stream.engine.verdict import Batch
from covenant_stream.engine.window.protocol import Origins
from covenant_stream.errors import UnavailableError
from covenant_stream.kafka.claims import ClaimKeeper
from covenant_stream.kafka.cycle import MAX_CYCLE_BYTES, MAX_CYCLE_RECORDS, Backlog, Cycle
from covenant_stream.kafka.dispatch import Dispatcher
from covenant_stream.kafka.ports import (
    Checkpoint,
    Clock,
    Interrupted,
    OutcomeUnknown,
    Refused,
    Source,
)
from covenant_stream.kafka.writers import Writer
from covenant_stream.stream.gate import Gate
from covenant_stream.stream.pending import Pending

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.2
_HANDOVER_SECONDS = 5.0


class SessionWatcher:
    """Override what you need."""

    def committed(self, cycle: Cycle) -> None: ...

    def aborted(self, reason: str) -> None: ...

    def waiting(self) -> None:
        """The session is alive, but cannot return to its loop yet."""


class Session:
    def __init__(
        self,
        gate: Gate,
        source: Source,
        writer: Writer,
        dispatcher: Dispatcher,
        commit_seconds: float,
        watcher: SessionWatcher,
        clock: Clock,
    ) -> None:
        self._gate, self._source, self._writer, self._dispatcher = gate, source, writer, dispatcher
        self._commit_seconds = commit_seconds
        self._watcher, self._clock = watcher, clock
        self._claims: ClaimKeeper | None = None
        self._backlog = Backlog()
        self._cycle: Cycle | None = None
        self._steps: deque[Callable[[], None]] = deque()
        self._cycle_limit = MAX_CYCLE_RECORDS
        self._retry_at = 0.0
        self._failures = 0
        self._unloaded: set[int] = set()
        self._loading: dict[int, Checkpoint] = {}
        self.joined = False
        self.positions: dict[int, int] = {}
        """The committed offset of each partition that is ours and loaded."""
        self.setback: str | None = None
        """What went wrong last, until something goes right."""

    @property
    def loading(self) -> list[int]:
        """Partitions whose offsets and claims are being fetched. Nothing is judged until there are none."""
        return sorted(self._unloaded)

    @property
    def settled(self) -> bool:
        return self._cycle is None and not self._steps

    def keep_claims(self, claims: ClaimKeeper) -> None:
        """The gate has opened a window, at the start or on a reload: load every partition with its claims."""
        self._hand_over(commit=True)
        self._reload()
        self._claims = claims

    def turn(self, draining: bool = False) -> None:
        """Do what can be done now. While `draining`, only finish the open cycle."""
        held = draining or self._gate.hold is not None
        flowing = not (held or self._unloaded or self._backlog.full)
        self._backlog.add(self._source.poll(self._poll_seconds(held), flowing))
        if self._clock.monotonic() >= self._retry_at:
            self._attempt(self._wind_up if draining else self._work)

    def assigned(self, partitions: Collection[int]) -> None:
        self.joined = True
        self._unloaded.update(partitions)

    def revoked(self, partitions: Collection[int]) -> None:
        self._hand_over(commit=True)
        self._drop(set(partitions))

    def lost(self, partitions: Collection[int]) -> None:
        self.joined = False
        self._hand_over(commit=False)
        self._drop(set(partitions))

    def close(self) -> None:
        """Leave an unfinished cycle as a crash would: its records come again."""
        self._cycle = None
        self._steps.clear()
        if self._claims:
            self._claims.end_restore()

    def _poll_seconds(self, held: bool) -> float:
        now = self._clock.monotonic()
        if now < self._retry_at:
            return min(self._retry_at - now, _POLL_SECONDS)
        if self._steps or self._unloaded or (self._backlog and not held):
            return 0.0
        if self._cycle:
            return min(max(self._cycle.opened_at + self._commit_seconds - now, 0.0), _POLL_SECONDS)
        return _POLL_SECONDS

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            try:
                action()
            except Interrupted as failure:
                self._roll_back(failure)
                self._run_steps()
        except UnavailableError as error:
            self.setback = str(error)
            if not isinstance(error, Pending):
                self._retry_at = self._clock.monotonic() + _RETRY_SECONDS
        else:
            if not self._failures:
                self.setback = None

    def _work(self) -> None:
        self._run_steps()
        if self._unloaded:
            self._wind_up()
            self._load()
            return
        if self._cycle is None and self._claims:
            self._claims.slide(set(self._source.idle) - self._backlog.partitions, self._clock.now_ms())
        try:
            while self._backlog and not self._due():
                self._judge()
        except UnavailableError:
            self._wind_up()
            raise
        if self._due():
            self._wind_up()

    def _due(self) -> bool:
        cycle = self._cycle
        return self._gate.hold is not None or (
            cycle is not None
            and (
                cycle.count >= self._cycle_limit
                or cycle.size >= MAX_CYCLE_BYTES
                or self._clock.monotonic() >= cycle.opened_at + self._commit_seconds
            )
        )

    def _judge(self) -> None:
        records = self._backlog.take(self._cycle_limit - (self._cycle.count if self._cycle else 0))
        now_ms = self._clock.now_ms()
        outcome = None
        if records:
            origins = Origins(records.offsets, now_ms, records.partitions, records.timestamps)
            try:
                refused = self._dispatcher.refusals(records, now_ms)
                outcome = self._gate.judge(Batch(records.values, origins, records.headers, refused))
            except UnavailableError:
                self._backlog.put_back([records])
                raise
        opening = self._cycle is None
        self._cycle = self._cycle or Cycle(self._clock.monotonic())
        self._cycle.add(records)
        if opening:
            self._writer.begin()
        if outcome is not None:
            verdicts, dispatcher = outcome.verdicts, self._dispatcher
            dispatcher.forward(records, verdicts)
            self._cycle.dead_letters += dispatcher.dead_letters(
                records, verdicts, self._gate.envelopes, now_ms
            )

    def _wind_up(self) -> None:
        """Each stage is acknowledged before the next: forwarded records, dead letters and claims, offsets.

        So even without a transaction, nothing is called a duplicate of a record that did not arrive.
        """
        if self._cycle and not self._steps:
            self._steps.append(self._writer.flush)
            self._steps.append(partial(self._dispatcher.send_dead_letters, self._cycle.dead_letters))
            if self._claims:
                self._steps.append(self._claims.write)
            self._steps.extend([self._writer.flush, self._commit, self._gate.commit])
        self._run_steps()

    def _run_steps(self) -> None:
        while self._steps:
            self._steps[0]()
            self._steps.popleft()

    def _commit(self) -> None:
        cycle, claims = self._cycle, self._claims
        assert cycle is not None
        self._writer.commit(
            {
                number: Checkpoint(end, claims.metadata(number) if claims else "")
                for number, end in cycle.ends.items()
            }
        )
        self._cycle = None
        self.positions.update(cycle.ends)
        if claims:
            claims.committed()
        self._dispatcher.forget_blame()
        self._cycle_limit = min(2 * self._cycle_limit, MAX_CYCLE_RECORDS)
        self._failures = 0
        self._watcher.committed(cycle)

    def _roll_back(self, failure: Interrupted) -> None:
        cycle, self._cycle = self._cycle, None
        assert cycle is not None
        self._backlog.put_back(cycle.batches)
        self._watcher.aborted(str(failure))
        self._steps = deque([self._gate.abort, self._writer.reset])
        if isinstance(failure, Refused):
            self._isolate(failure, cycle)
            return
        if isinstance(failure, OutcomeUnknown):
            self._steps = deque([self._keep_reservations, self._gate.abort, self._reload, self._writer.reset])
        self.setback = str(failure)
        self._retry_at = self._clock.monotonic() + min(self._failures * _RETRY_SECONDS, 5.0)
        self._failures += 1

    def _keep_reservations(self) -> None:
        """For records that may have gone on. A claim too many is the safe side: its owner can pass again."""
        if self._gate.window is not None:
            self._gate.window.commit()

    def _isolate(self, refusal: Refused, cycle: Cycle) -> None:
        """A refusal fails a whole batch. Cycles restart at one record and double, until one fails alone."""
        self._cycle_limit = 1
        if cycle.count == 1:
            self._dispatcher.blame(refusal, next(records for records in cycle.batches if records).place(0))
        else:
            self._steps.insert(1, lambda: self._dispatcher.survey(self._clock.now_ms()))

    def _hand_over(self, commit: bool) -> None:
        """End the open cycle before partitions go. A commit that may have landed is seen through."""
        deadline = self._clock.monotonic() + (_HANDOVER_SECONDS if commit else 0.0)
        while self._cycle and (self._writer.in_doubt or self._clock.monotonic() < deadline):
            self._attempt(self._wind_up)
            if self._cycle:
                self._watcher.waiting()
                self._clock.sleep(0.02)
        if self._cycle:
            self._roll_back(Interrupted("its partitions went to another worker before it could commit"))
            self._attempt(self._run_steps)
        self._failures = 0

    def _load(self) -> None:
        if not self._loading:
            checkpoints = self._source.checkpoints(self._unloaded)
            self._dispatcher.survey(self._clock.now_ms())
            if self._claims:
                self._claims.begin_restore(checkpoints)
            self._loading = checkpoints
        if self._claims is None or self._claims.restore_some(self._clock.now_ms()):
            for partition, checkpoint in self._loading.items():
                self._source.start(partition, checkpoint.offset)
                self.positions[partition] = checkpoint.offset
            self._unloaded.difference_update(self._loading)
            self._loading = {}

    def _reload(self) -> None:
        partitions = self._unloaded | self.positions.keys()
        self._drop(partitions)
        self._unloaded = partitions

    def _drop(self, partitions: set[int]) -> None:
        unfinished: set[int] = set()
        if partitions & self._loading.keys():
            unfinished, self._loading = set(self._loading), {}
        if self._claims:
            if unfinished:
                self._claims.end_restore()
            self._claims.drop(partitions | unfinished)
        self._gate.release(partitions)
        self._source.stop(partitions)
        self._backlog.drop(partitions)
        self._dispatcher.forget_blame()
        self._unloaded = self._unloaded - partitions
        self.positions = {number: end for number, end in self.positions.items() if number not in partitions}
