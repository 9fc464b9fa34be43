"""A primary and its replica change places behind one address, and both stay up."""

import select
import socket
import socketserver
import threading
from contextlib import closing, suppress

import pytest
import redis

from covenant_stream.contract.model import UniqueWindow
from covenant_stream.errors import UnavailableError
from covenant_stream.unique.redis_window import RedisWindow
from tests.support.tools import wait_for
from tests.support.window_model import claims_of, repeats


class Relay(socketserver.BaseRequestHandler):
    """Like a load balancer or a DNS name, it leaves an open connection where it is."""

    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_window_follows_a_failover_with_its_claims(start_redis, proxy):
    old = start_redis("--repl-diskless-sync-delay", "0")
    new = start_redis("--replicaof", "127.0.0.1", str(old.port))
    proxy.target = old.port
    url = f"redis://127.0.0.1:{proxy.server_address[1]}"
    with (
        redis.Redis.from_url(old.url) as demoted,
        redis.Redis.from_url(new.url) as promoted,
        closing(RedisWindow(url, "orders", UniqueWindow(3_600_000))) as window,
    ):
        assert repeats(window, ["before"]) == []
        demoted.set("last", 1)
        wait_for(lambda: promoted.get("last"), "the replica to catch up")
        promoted.replicaof("NO", "ONE")
        demoted.replicaof("127.0.0.1", new.port)
        proxy.target = new.port

        with pytest.raises(UnavailableError, match="read only"):
            window.claim(claims_of(["after"], partition=1))
        assert repeats(window, ["before"], partition=1) == [0]
        assert repeats(window, ["after"], partition=2) == []
