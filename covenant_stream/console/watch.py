"""Keeps a console's picture up to date from background threads. A source that fails is shown, and retried."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from covenant_stream.console.counters import Counters
from covenant_stream.console.inbox import FileFeed, Inbox, TopicFeed
from covenant_stream.console.options import ConsoleOptions
from covenant_stream.console.readings import MetricsSource, StatsSource
from covenant_stream.contract.loading import parse_contract
from covenant_stream.contract.model import Contract
from covenant_stream.dead_letters.masking import Masker
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.consumers import by_tier, consumers_of
from covenant_stream.evolution.sources import load_manifests
from covenant_stream.gate.contract_file import FileWatch

_POLL_SECONDS = 1.0
_parse = partial(parse_contract, allow_unenforced=True)


class LiveCatalog:
    """The contracts on show and their consumers. One thread calls `refresh`; any may read the attributes."""

    def __init__(self, paths: Sequence[Path], consumers: Sequence[str]) -> None:
        self._watches = {path: FileWatch(path) for path in paths}
        self._loaded = {path: watch.load(_parse) for path, watch in self._watches.items()}
        self._manifests = load_manifests(consumers)
        self.problems: dict[str, str | None] = {str(path): None for path in self._watches}
        self._publish()

    def refresh(self) -> None:
        """A file that has gone bad leaves its last good version in place."""
        for path, watch in self._watches.items():
            try:
                if contract := watch.reload(_parse, time.monotonic()):
                    self._loaded[path] = contract
                    self.problems[str(path)] = None
                    self._publish()
            except CovenantError as error:
                self.problems[str(path)] = str(error)

    def consumers(self, contract: Contract) -> list[dict[str, Any]]:
        return [
            {
                "id": reader.id,
                "owner": reader.owner,
                "tier": reader.tier,
                "fields": None
                if any(use.fields is None for use in reader.uses)
                else list(dict.fromkeys(path for use in reader.uses for path in use.paths)),
            }
            for reader in by_tier(consumers_of([contract], self._manifests))
        ]

    def _publish(self) -> None:
        self.contracts = {contract.id: contract for contract in self._loaded.values()}
        self.masker = Masker(self._loaded.values())


class Watch:
    """Owns the catalog, the counters and the inbox, and the threads that fill them until `close`."""

    def __init__(self, options: ConsoleOptions) -> None:
        self.catalog = LiveCatalog(options.contracts, options.consumers)
        self.counters = Counters(
            [*map(StatsSource, options.stats_files), *map(MetricsSource, options.metrics_urls)]
        )
        self.inbox = Inbox()
        self._feeds: list[FileFeed | TopicFeed] = [
            *map(FileFeed, options.dlq_files),
            *(TopicFeed(*each) for each in options.dlq_topics),
        ]
        self.has_letters = bool(self._feeds)
        self._feed_problems: dict[str, str | None] = {feed.name: None for feed in self._feeds}
        self._stopping = threading.Event()
        jobs: list[Callable[[], None]] = [
            partial(self._repeat, self.catalog.refresh),
            partial(self._repeat, self.counters.poll),
            *(partial(self._follow, feed) for feed in self._feeds),
        ]
        self._threads = [threading.Thread(target=job, name="console", daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    @property
    def sources(self) -> list[tuple[str, str | None]]:
        """Each one's name, and what is wrong with it, if anything."""
        return [*self.counters.problems.items(), *self._feed_problems.items(), *self.catalog.problems.items()]

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, job: Callable[[], None]) -> None:
        job()
        while not self._stopping.wait(_POLL_SECONDS):
            job()

    def _follow(self, feed: FileFeed | TopicFeed) -> None:
        with closing(feed):
            while not self._stopping.is_set():
                try:
                    for batch in feed.batches(self._stopping):
                        self._feed_problems[feed.name] = None
                        self.inbox.add(feed, batch)
                except CovenantError as error:
                    self._feed_problems[feed.name] = str(error)
                    self._stopping.wait(_POLL_SECONDS)
