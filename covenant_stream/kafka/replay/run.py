"""One replay of a route's dead-letter topic."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from covenant_stream.engine.envelope import Source
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.cluster import Cluster, Topic
from covenant_stream.kafka.letters import from_topic, topic_letters
from covenant_stream.kafka.reader import whole_topic
from covenant_stream.kafka.replay.history import LatestValues, recover
from covenant_stream.kafka.replay.ledger import Ledger
from covenant_stream.kafka.replay.sender import Item, Sender
from covenant_stream.kafka.route import Route
from covenant_stream.stream.dead_letters.files import Batch, require_letters
from covenant_stream.stream.dead_letters.letter import Letter
from covenant_stream.stream.dead_letters.retrial import INCOMPLETE, Candidate, Retrial, payload_of

BLOCKED_AGAIN = "blocked_again"
_PER_TRANSACTION = 1000


def replay_route(route: Route, retrial: Retrial, ledger_topic: str | None, execute: bool) -> None:
    """The outcome is left in `retrial`. Without `execute`, nothing is written or created."""
    if route.dlq_topic is None:
        raise CovenantError(f"this route's dead letters are in a file: run covenant dlq replay {route.dlq}")
    ledger = Ledger(ledger_topic or f"{route.raw}.replayed")
    if ledger.name in (route.raw, *route.outputs):
        raise CovenantError(f"the ledger needs a topic of its own, not {ledger.name}")
    with ExitStack() as cleanup:
        cluster = cleanup.enter_context(Cluster(route.connection))
        raw, valid = cluster.topic(route.raw), cluster.topic(route.valid)
        # The end is fixed now, so a record that is blocked again cannot come round within this run.
        ranges = whole_topic(cluster, route.dlq_topic)
        sender = None
        if execute:
            ledger.prepare(cluster, route.dlq_topic, cluster.topic(route.raw))
            sender = Sender(route.connection, raw, ledger.name, retrial.contract)
            cleanup.enter_context(closing(sender))
        # Only after the sender has fenced every other one is the ledger complete.
        ledger.load(cluster)
        latest = None
        if _may_be_compacted(raw) or _may_be_compacted(valid) or route.gate.envelope == "debezium":
            keys = _keys(cluster, route.raw, topic_letters(cluster, route.dlq_topic, ranges))
            latest = LatestValues(cluster, route.raw, keys)
        replay = _Replay(cluster, route.raw, retrial, ledger, sender, latest)
        for batch in require_letters(topic_letters(cluster, route.dlq_topic, ranges), route.dlq_topic):
            for start in range(0, len(batch), _PER_TRANSACTION):
                replay.handle(batch[start : start + _PER_TRANSACTION])


def _may_be_compacted(topic: Topic) -> bool:
    """Every topic has a size limit, so one without is one whose settings the broker would not tell."""
    return topic.compacted or topic.max_bytes is None


def _keys(cluster: Cluster, raw: str, batches: Iterator[Batch]) -> Iterator[tuple[bytes, Source]]:
    for batch in batches:
        own = from_topic(raw, batch)
        yield from ((letter.key, source) for source, letter in own if letter.key is not None)
        originals = recover(cluster, raw, [each for each in own if "key" in each[1].dropped])
        yield from ((each.key, source) for source, each in originals.items() if each.key is not None)


class _Replay:
    def __init__(
        self,
        cluster: Cluster,
        raw: str,
        retrial: Retrial,
        ledger: Ledger,
        sender: Sender | None,
        latest: LatestValues | None,
    ) -> None:
        self._cluster, self._raw, self._retrial = cluster, raw, retrial
        self._ledger, self._sender, self._latest = ledger, sender, latest

    def handle(self, batch: Batch) -> None:
        retrial = self._retrial
        letters = [(source, letter) for letter in retrial.admit(batch) if (source := self._source(letter))]
        items = self._current(list(self._candidates(letters)))
        passing = set(map(id, retrial.passing([candidate for _, candidate in items])))
        due = [(source, candidate) for source, candidate in items if id(candidate) in passing]
        if self._sender is None:
            sent = [source for source, _ in due]
        else:
            sent = self._sender.send(due, lambda each, why: retrial.skip(each.letter, "refused", why))
        retrial.sent += len(sent)
        for source in sent:
            self._ledger.add(source)

    def _source(self, letter: Letter) -> Source | None:
        """None, with the reason noted, for a letter that this replay must leave alone."""
        retrial, source = self._retrial, letter.source
        if source is None or source.topic != self._raw:
            retrial.skip(letter, "other_route", f"it did not come from topic {self._raw}")
        elif self._ledger.has(source):
            retrial.skip(letter, "already_replayed", "the ledger has it")
            return source
        elif (
            self._ledger.replayed_under(source) == retrial.contract.hash
            and BLOCKED_AGAIN not in retrial.include
        ):
            retrial.skip(
                letter, BLOCKED_AGAIN, "replayed under this contract before, and the gate blocked it again"
            )
        else:
            return source
        return None

    def _candidates(self, letters: list[tuple[Source, Letter]]) -> Iterator[Item]:
        ledger = self._ledger
        lacking = [
            (source, letter) for source, letter in letters if _lacks(letter) and not ledger.has(source)
        ]
        originals = recover(self._cluster, self._raw, lacking)
        for source, letter in letters:
            try:
                candidate = originals.get(source) or _from_envelope(source, letter)
            except ValueError as problem:
                if not ledger.has(source):
                    self._retrial.skip(
                        letter, INCOMPLETE, f"{problem}, and the raw topic cannot supply the record"
                    )
                continue
            candidate.sent_before = ledger.has(source)
            candidate.is_copy = ledger.replayed_under(source) is not None
            yield source, candidate

    def _current(self, items: list[Item]) -> list[Item]:
        """Without the stale ones. This comes before the judge, so that they claim no unique key."""
        if self._latest is None or all(candidate.sent_before for _, candidate in items):
            return items
        self._latest.catch_up()
        current = []
        for source, candidate in items:
            objection = None if candidate.sent_before else self._latest.objection(source, candidate)
            if objection and objection[0] not in self._retrial.include:
                self._retrial.skip(candidate.letter, *objection)
            else:
                current.append((source, candidate))
        return current


def _lacks(letter: Letter) -> bool:
    return letter.raw is None or letter.cut or bool(letter.dropped)


def _from_envelope(source: Source, letter: Letter) -> Candidate:
    if letter.dropped:
        raise ValueError(f"the dead letter lost its {' and '.join(letter.dropped)}")
    timestamp = -1 if source.timestamp is None else source.timestamp
    return Candidate(letter, payload_of(letter), letter.key, letter.headers, timestamp)
