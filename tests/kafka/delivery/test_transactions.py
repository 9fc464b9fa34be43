"""How one transactional producer gives way to the next."""

import threading
from unittest import mock

import pytest

from covenant_stream.errors import Pending
from covenant_stream.kafka.delivery.transactions import ExactlyOnce
from tests.support.tools import wait_for


@pytest.mark.parametrize("wedged", [False, True])
def test_a_producer_starts_once_the_last_has_closed_or_is_taken_for_wedged(wedged):
    old, new, clock, may_close = mock.Mock(), mock.Mock(), mock.Mock(), threading.Event()
    old.close.side_effect = lambda: may_close.wait(60)
    clock.monotonic.return_value = 100.0
    writer = ExactlyOnce(mock.Mock(side_effect=[old, new]), None, clock, "id")
    writer.reset()
    writer.begin()

    def is_ready():
        try:
            writer.reset()
        except Pending:
            return False
        return True

    assert not is_ready()
    new.init_transactions.assert_not_called()
    if wedged:
        clock.monotonic.return_value += 6
    else:
        may_close.set()
    wait_for(is_ready, "the new producer")
    new.init_transactions.assert_called_once()
    may_close.set()
