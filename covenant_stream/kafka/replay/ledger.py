"""The topic that remembers every source offset that has been replayed, and where its copy went."""

import orjson
from xxhash import xxh3_128_digest

from covenant_stream.contract.model import Contract
from covenant_stream.dead_letters.envelope import SourcePosition
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.client.cluster import Cluster, Topic
from covenant_stream.kafka.client.reader import read_topic

LEDGER_VERSION = 1
_SETTINGS = {"cleanup.policy": "compact"}
"""Each entry has a key of its own, so compaction keeps them all for ever."""


def entry(
    source: SourcePosition, copy: SourcePosition, contract: Contract, now: str, repaired: bool = False
) -> tuple[bytes, bytes]:
    """The value and the key."""
    value = {
        "ledger": LEDGER_VERSION,
        "source": source._asdict(),
        "copy": copy._asdict(),
        "contract_id": contract.id,
        "contract_version": contract.version,
        "contract_hash": contract.hash,
        "ts": now,
        **({"repaired": True} if repaired else {}),
    }
    return orjson.dumps(value), orjson.dumps(tuple(source))


def default_ledger(raw: str) -> str:
    return f"{raw}.replayed"


class Ledger:
    """Knows which records were replayed: `load` reads the topic, and `add` notes those of this run."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._replayed: set[bytes] = set()
        self._copies: dict[bytes, str] = {}
        self._hashes: dict[str, str] = {}

    def prepare(self, cluster: Cluster, dead: Topic, raw: Topic) -> None:
        cluster.ensure_topic(self.name, 1, _SETTINGS, like=raw)
        topic = cluster.topic(self.name)
        forgets_first = topic.retention_ms is not None and topic.retention_ms < (dead.retention_ms or 2**63)
        if forgets_first and not topic.compacted:
            raise CovenantError(
                f"the ledger {self.name} would forget a replay while its dead letter is still there: "
                "set its cleanup.policy to compact"
            )

    def load(self, cluster: Cluster) -> None:
        if not cluster.partitions(self.name):
            return
        for records in read_topic(cluster, self.name):
            for index, value in enumerate(records.values):
                if value is not None:
                    self.take(value, "{}:{}".format(*records.place(index)))

    def take(self, value: bytes, place: str) -> None:
        """An entry that cannot be read stops the replay, as skipping it could send a record twice."""
        try:
            written = orjson.loads(value)
            if written["ledger"] != LEDGER_VERSION:
                raise ValueError
            self._replayed.add(_identity(SourcePosition(**written["source"])))
            contract_hash = written["contract_hash"]
            self._copies[_identity(SourcePosition(**written["copy"]))] = self._hashes.setdefault(
                contract_hash, contract_hash
            )
        except (ValueError, TypeError, KeyError):
            raise CovenantError(
                f"{self.name} {place} is not an entry of version {LEDGER_VERSION} of the replay ledger"
            ) from None

    def add(self, source: SourcePosition) -> None:
        self._replayed.add(_identity(source))

    def has(self, source: SourcePosition) -> bool:
        return _identity(source) in self._replayed

    def replayed_under(self, source: SourcePosition) -> str | None:
        """If this record is itself the copy that a replay sent, the hash of the contract that it passed."""
        return self._copies.get(_identity(source))


def _identity(source: SourcePosition) -> bytes:
    """It includes the timestamp, so that the offsets of a raw topic made again do not count as replayed."""
    return xxh3_128_digest(orjson.dumps(tuple(source)))
