"""The HTTP port: /metrics, /healthz and /readyz."""

import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from covenant_stream.errors import CovenantError
from covenant_stream.observe.health import Health


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class BackgroundServer(socketserver.ThreadingTCPServer):
    """Serves from a thread until `close`. Unlike `HTTPServer`, it looks up no host name."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: tuple[str, int], handler: type[BaseHTTPRequestHandler]) -> None:
        host, port = address
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__(address, handler)
        except OSError as error:
            raise CovenantError(
                f"cannot listen on {host}:{port}: {error.strerror}. Choose another address with --http"
            ) from error
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()

    @property
    def url(self) -> str:
        return http_url(*self.socket.getsockname()[:2])

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class QuietHandler(BaseHTTPRequestHandler):
    """Logs no requests, and takes a client that hangs up in its stride."""

    timeout = 10

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def reply(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def serve(address: tuple[str, int], registry: CollectorRegistry, health: Health) -> BackgroundServer:
    class Handler(QuietHandler):
        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                    self.reply(HTTPStatus.OK, encode(registry), content_type)
                case "/healthz":
                    self.report(health.stalled())
                case "/readyz":
                    self.report(health.not_ready())
                case _:
                    self.reply(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

        def report(self, problems: list[str]) -> None:
            status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
            self.reply(status, "".join(f"{line}\n" for line in problems or ["ok"]).encode())

    return BackgroundServer(address, Handler)
