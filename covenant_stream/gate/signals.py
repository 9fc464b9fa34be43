"""Turns signals into state that a loop reads between batches."""

import os
import signal
from types import FrameType
from typing import ClassVar


class Signals:
    resumes: ClassVar[int] = 0
    """How many SIGUSR1s the process has had; each breaker compares it with what it last saw."""

    def __init__(self) -> None:
        self.stopping = False
        self.hangups = 0
        """How many SIGHUPs have come; each loop compares it with what it last saw."""

    def install(self) -> "Signals":
        """SIGINT or SIGTERM asks for a drain, and a second one exits at once. Main thread only."""
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGTERM, self._stop)
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, self._hang_up)
            signal.signal(signal.SIGUSR1, self._resume)
        return self

    def _stop(self, _number: int, _frame: FrameType | None) -> None:
        if self.stopping:
            try:
                os.write(2, b"covenant: error: stopped by a second signal before the drain finished\n")
            finally:
                os._exit(2)
        self.stopping = True

    def _hang_up(self, _number: int, _frame: FrameType | None) -> None:
        self.hangups += 1

    def _resume(self, _number: int, _frame: FrameType | None) -> None:
        Signals.resumes += 1
