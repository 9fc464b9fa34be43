"""Remembers a registry's answers, and keeps the asking slow enough for it and brief enough for the caller."""

import time
from concurrent.futures import Future, wait
from itertools import islice
from uuid import UUID

from covenant_stream.errors import UnavailableError
from covenant_stream.stream.background import in_background
from covenant_stream.stream.decoding import StillAskingError
from covenant_stream.stream.decoding.registry_client import RegistryClient
from covenant_stream.stream.decoding.wire import Schema

PATIENCE_SECONDS = 2.0
"""How long one attempt at a batch waits for the registry."""
UNKNOWN_SECONDS = 10.0
"""How long an id stays unknown without asking again: it may be registered at any time."""
MISSES_PER_SECOND, MISS_BURST = 50, 100
MAX_SCHEMAS, MAX_UNKNOWN = 1000, 100_000
_FIRST_BACKOFF, _LAST_BACKOFF = 0.25, 5.0

SchemaId = int | UUID


class SchemaCache:
    """Call `begin` before each attempt at a batch, and `finish` after the one that succeeds."""

    def __init__(self, client: RegistryClient) -> None:
        self._client = client
        self._schemas: dict[SchemaId, Schema] = {}
        self._unknown: dict[SchemaId, float] = {}
        self._asking: tuple[SchemaId, Future[Schema | None]] | None = None
        self._deadline = 0.0
        self._finished = True
        self._misses_paid_at = 0.0
        self._failure, self._backoff, self._retry_at = "", 0.0, 0.0

    def begin(self) -> None:
        now = time.monotonic()
        self._deadline = now + PATIENCE_SECONDS
        # Nothing is forgotten between attempts at one batch, or a batch with many ids might never end.
        if self._finished:
            while self._unknown and now - next(iter(self._unknown.values())) > UNKNOWN_SECONDS:
                del self._unknown[next(iter(self._unknown))]
            for oldest in list(islice(self._schemas, max(0, len(self._schemas) - MAX_SCHEMAS))):
                del self._schemas[oldest]
        self._finished = False

    def finish(self) -> None:
        self._finished = True

    def schema(self, identifier: SchemaId) -> Schema | None:
        """None if the registry says that it has no such schema. May raise `UnavailableError`."""
        while identifier not in self._schemas and identifier not in self._unknown:
            self._await_answer(*(self._asking or self._ask(identifier)))
        return self._schemas.get(identifier)

    def reject(self, identifier: SchemaId, reason: str) -> UnavailableError:
        """Forgets a schema that cannot be used, so that a repair in the registry is noticed."""
        del self._schemas[identifier]
        self._back_off(
            f"schema {identifier} from {self._client.name} cannot be used: {reason}", _LAST_BACKOFF
        )
        return UnavailableError(self._failure)

    def _ask(self, identifier: SchemaId) -> tuple[SchemaId, Future[Schema | None]]:
        now = time.monotonic()
        if now < self._retry_at:
            raise UnavailableError(self._failure)
        if now >= self._deadline:
            raise StillAskingError(
                f"still looking up schema ids in {self._client.name}, "
                f"which is asked about at most {MISSES_PER_SECOND} unknown ones a second"
            )
        time.sleep(max(0.0, self._misses_paid_at - MISS_BURST / MISSES_PER_SECOND - now))
        # A thread, because neither a name lookup nor a slow registry may hold up the caller's loop.
        self._asking = (identifier, in_background(self._client.schema, identifier))
        return self._asking

    def _await_answer(self, identifier: SchemaId, answer: Future[Schema | None]) -> None:
        if not wait([answer], max(0.0, self._deadline - time.monotonic())).done:
            raise StillAskingError(f"still waiting for {self._client.name} to answer")
        self._asking = None
        try:
            schema = answer.result()
        except UnavailableError as error:
            self._back_off(str(error), min(max(2 * self._backoff, _FIRST_BACKOFF), _LAST_BACKOFF))
            raise
        self._backoff = 0.0
        if schema is not None:
            self._schemas[identifier] = schema
            return
        now = time.monotonic()
        self._misses_paid_at = max(self._misses_paid_at, now) + 1 / MISSES_PER_SECOND
        self._unknown[identifier] = now
        if len(self._unknown) > MAX_UNKNOWN:
            del self._unknown[next(iter(self._unknown))]

    def _back_off(self, failure: str, seconds: float) -> None:
        self._failure, self._backoff, self._retry_at = failure, seconds, time.monotonic() + seconds
