"""A real Redis or Valkey on loopback."""

import socket
import subprocess

import pytest

from tests.support.tools import free_port, require_tool, wait_for


class RedisServer:
    def __init__(self, folder, *options):
        self._program = require_tool("redis-server", "valkey-server")
        self._folder = folder
        self._options = options
        self._process = None
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        """On the same port each time, with what it held when it stopped."""
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self._folder)]
        command += ["--save", "3600 1", *self._options]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(self._answers, "Redis to start")

    def stop(self, keep_data=True):
        if self._process is not None:
            if keep_data:
                self._process.terminate()
            else:
                self._process.kill()
            self._process.wait(60)
            self._process = None
        if not keep_data:
            (self._folder / "dump.rdb").unlink(missing_ok=True)

    def _answers(self):
        assert self._process.poll() is None, "Redis exited at start"
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False


@pytest.fixture
def start_redis(tmp_path_factory):
    """Starts a server with these command-line options."""
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path_factory.mktemp("redis"), *options))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop(keep_data=False)


@pytest.fixture
def redis_server(start_redis):
    return start_redis()
