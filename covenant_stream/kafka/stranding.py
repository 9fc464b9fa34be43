"""Notices a client that knows of no broker, and so will never connect again.

A cluster can report no brokers, such as while its last one stops. librdkafka then forgets them all, the
bootstrap list included, and says nothing: https://github.com/confluentinc/librdkafka/issues/5301
"""

import re
from typing import Any

STUCK_SECONDS = 15.0
"""A producer that has waited this long is taken to be stranded, and is replaced."""

_KNOWN_BROKER = re.compile(r'"source": ?"(?:learned|configured)"')


class StrandingWatch:
    """For one consumer, which must be polled often: its reports queue up until it is."""

    stranded = False

    @property
    def properties(self) -> dict[str, Any]:
        return {"statistics.interval.ms": 3000, "stats_cb": self._note}

    def _note(self, statistics: str) -> None:
        self.stranded = not _KNOWN_BROKER.search(statistics)
