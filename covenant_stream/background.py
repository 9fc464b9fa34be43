"""Runs a call that may never return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_background(call: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """On a thread that can be left behind, which an executor's cannot."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call(*arguments))
        except Exception as failure:  # noqa: BLE001 - `result` raises it
            outcome.set_exception(failure)

    threading.Thread(target=run, daemon=True).start()
    return outcome
