"""The HTTP port: /metrics, /healthz, /readyz, /routes and /resume."""

import json
import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from covenant_stream.errors import CovenantError
from covenant_stream.observe.health import Health, Probe

_THIS_HOST = ("127.0.0.1", "::1", "::ffff:127.0.0.1")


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
                    stalled = health.stalled()
                    self.report(not stalled, stalled)
                case "/readyz" if self.route() is None:
                    self.report(*health.readiness())
                case "/readyz":
                    if probe := self.probe():
                        reason = health.standing(probe)[1]
                        self.report(not reason, [f"{self.route()}: {reason}"] if reason else [])
                case "/routes":
                    self.reply(
                        HTTPStatus.OK, json.dumps(health.as_json()).encode() + b"\n", "application/json"
                    )
                case _:
                    self.reply(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz, /readyz or /routes\n")

        def do_POST(self) -> None:
            if self.path.partition("?")[0] != "/resume" or health.supervisor is None:
                self.reply(HTTPStatus.NOT_FOUND, b"only a worker's /resume?route=NAME takes a POST\n")
            # The port has no authentication. A browser sends Origin, so no web page can make this call.
            elif self.client_address[0] not in _THIS_HOST or "Origin" in self.headers:
                self.reply(
                    HTTPStatus.FORBIDDEN, b"send this from the worker's own host, and not from a page\n"
                )
            elif (probe := self.probe()) and probe.breaker_open:
                probe.resume_asked = True
                self.reply(HTTPStatus.ACCEPTED, b"resuming: the held records become dead letters\n")
            elif probe:
                self.reply(HTTPStatus.CONFLICT, b"this route's breaker is not open\n")

        def route(self) -> str | None:
            names = parse_qs(self.path.partition("?")[2], keep_blank_values=True).get("route")
            return names[0] if names else None

        def probe(self) -> Probe | None:
            """Replies by itself if there is none."""
            if (probe := health.probes.get(self.route() or "")) is None:
                self.reply(HTTPStatus.NOT_FOUND, b"no such route: ?route= takes a name from /routes\n")
            return probe

        def report(self, well: bool, lines: list[str]) -> None:
            text = "".join(f"{line}\n" for line in ["ok"] * well + lines)
            self.reply(
                HTTPStatus.OK if well else HTTPStatus.SERVICE_UNAVAILABLE, text.encode(errors="replace")
            )

    return BackgroundServer(address, Handler)
