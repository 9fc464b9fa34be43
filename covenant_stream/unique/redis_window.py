"""A uniqueness window that any number of workers share in Redis or Valkey. docs/uniqueness.md argues it."""

import secrets
import struct
import time
from collections import deque
from typing import Any

from covenant_stream.contract.model import UniqueWindow
from covenant_stream.errors import CovenantError, Pending
from covenant_stream.unique.fingerprints import keys_by_record
from covenant_stream.unique.redis_store import RedisStore
from covenant_stream.unique.window import Claims, Duplicate

FORMAT_VERSION = 1
LEASE_MS = 10_000
"""How long another worker's reservation is waited for before it counts as a claim."""

_MIN_GRACE_MS = 5 * 60 * 1000
_PATIENCE_SECONDS = 0.25
_RETRY_SECONDS = 0.02
_SETTLE_BYTES = 52 * 20_000  # Whole reservations, and few enough that Redis is not held up for long.

_RECORD = struct.Struct("<IiQQBH")
_KEY = struct.Struct("<qqHB")
_PLAIN, _BARRED, _RELEASING, _REPLACING = range(4)


class ContendedError(Pending):
    """A key is reserved by a worker that has yet to commit. Commit what is staged, then offer it again."""


class RedisWindow:
    """A `Window`. All workers of one route use one `namespace`, and nothing else uses it."""

    def __init__(self, url: str, namespace: str, limits: UniqueWindow, lease_ms: int = LEASE_MS) -> None:
        self._store = RedisStore(url)
        self._key = f"covenant:{FORMAT_VERSION}:{{{namespace}}}"
        self._limits = limits
        self._lease_ms = lease_ms
        self._token = _new_token()
        self._reserved: list[bytes] = []
        self._staged_unchecked = 0
        self._unsettled: deque[tuple[int, bool, bytes]] = deque()
        self.keys = 0
        self.evicted_early = 0
        self.not_fully_checked = 0
        try:
            self._store.check_server()
            self._reserve(b"")
            self._settle(self._token, True, b"")
        except CovenantError as error:
            self.close()
            raise CovenantError(str(error)) from None

    def claim(self, claims: Claims) -> list[Duplicate]:
        self._catch_up()
        batch, times = _pack(claims)
        if not batch:
            return []
        # Waiting while holding reservations could deadlock with a worker that waits for those.
        deadline = time.monotonic() + (0 if self._reserved else _PATIENCE_SECONDS)
        while not (reply := self._reserve(batch))[0]:
            if time.monotonic() >= deadline:
                raise ContendedError(
                    f"waiting for the worker that has partition {reply[1]} to commit offset {reply[2]}, "
                    "which has the same unique key as a record here"
                )
            time.sleep(_RETRY_SECONDS)
        _, reservations, duplicates, age_ms = reply
        if reservations:
            self._reserved.append(reservations)
        if age_ms >= self._limits.duration_ms + self._grace_ms:
            self._staged_unchecked += sum(at < claims.origins.now_ms - self._grace_ms for at in times)
        return [
            Duplicate(record, column, None if partition < 0 else partition, offset)
            for record, column, partition, offset in duplicates
        ]

    def commit(self) -> None:
        """After an `UnavailableError`, the next call of any kind finishes the job, `abort` included."""
        self.not_fully_checked += self._staged_unchecked
        self._end_cycle(confirm=True)

    def abort(self) -> None:
        self._end_cycle(confirm=False)

    def configure(self, limits: UniqueWindow) -> None:
        self._limits = limits

    def close(self) -> None:
        self._store.close()

    @property
    def _grace_ms(self) -> int:
        """How far a partition may lag before the claims that it needs start to expire."""
        return max(self._limits.duration_ms // 4, _MIN_GRACE_MS)

    def _end_cycle(self, confirm: bool) -> None:
        reserved = b"".join(self._reserved)
        for at in range(0, len(reserved), _SETTLE_BYTES):
            self._unsettled.append((self._token, confirm, reserved[at : at + _SETTLE_BYTES]))
        self._token, self._reserved, self._staged_unchecked = _new_token(), [], 0
        self._catch_up()

    def _catch_up(self) -> None:
        while self._unsettled:
            self._settle(*self._unsettled[0])
            self._unsettled.popleft()

    def _reserve(self, batch: bytes) -> Any:
        duration = self._limits.duration_ms
        return self._store.run(
            "reserve", self._key, self._token, self._lease_ms, duration, duration + self._grace_ms, batch
        )

    def _settle(self, token: int, confirm: bool, reservations: bytes) -> None:
        self.keys, evicted = self._store.run(
            "settle", self._key, token, self._lease_ms, int(confirm), self._limits.max_keys, reservations
        )
        self.evicted_early += evicted


def _new_token() -> int:
    """48 bits, and never 0, which marks a confirmed claim."""
    return secrets.randbits(48) | 1


def _pack(claims: Claims) -> tuple[bytes, list[int]]:
    """The batch as reserve.lua reads it, and the time of each record in it."""
    origins, stated = claims.origins, claims.origins.arrivals()
    kinds = dict.fromkeys(claims.replacing, _REPLACING) | dict.fromkeys(claims.releasing, _RELEASING)
    barred = set(claims.barred)
    parts, times = [], []
    for record, keys in keys_by_record(claims).items():
        if record in barred and record in kinds:
            continue
        kind = _BARRED if record in barred else kinds.get(record, _PLAIN)
        partition = -1 if origins.partitions is None else origins.partitions[record]
        at = origins.now_ms if stated is None else stated[record]
        times.append(at)
        parts.append(_RECORD.pack(record, partition, origins.offsets[record], at, kind, len(keys)))
        parts += [
            _KEY.pack(*fingerprint, column, claims.columns[column].blocks) for column, fingerprint in keys
        ]
    return b"".join(parts), times
