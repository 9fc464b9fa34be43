"""Keeps a console's picture up to date from background threads. A source that fails is shown, and retried."""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial

from covenant_stream.console.catalog import LiveCatalog
from covenant_stream.console.counters import Counters
from covenant_stream.console.inbox import FileFeed, Inbox, TopicFeed
from covenant_stream.console.options import ConsoleOptions
from covenant_stream.console.readings import MetricsSource, StatsSource
from covenant_stream.errors import CovenantError

_POLL_SECONDS = 1.0


class Watch:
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
    def has_letters(self) -> bool:
        return bool(self._feeds)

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
                        self.inbox.add(batch)
                except CovenantError as error:
                    self._feed_problems[feed.name] = str(error)
                    self._stopping.wait(_POLL_SECONDS)
