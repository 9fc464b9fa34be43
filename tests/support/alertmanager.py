"""A real Alertmanager on loopback, with no clustering, and a webhook for it to call."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.support.tools import free_port, require_tool

_QUICK = {"group_wait": "0s", "group_interval": "1s"}


def amtool(*arguments):
    """Its output. It is only ever given files, never a server."""
    done = subprocess.run(
        [require_tool("amtool"), *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Alertmanager:
    """Runs `config`, a dict, without waiting to fill a group."""

    def __init__(self, folder, config):
        folder.mkdir(parents=True)
        self.address = f"127.0.0.1:{free_port()}"
        path = folder / "alertmanager.yaml"
        path.write_text(yaml.safe_dump({**config, "route": config["route"] | _QUICK}))
        command = [
            require_tool("prometheus-alertmanager", "alertmanager"),
            f"--config.file={path}",
            f"--storage.path={folder / 'data'}",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]
        with (folder / "alertmanager.log").open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def close(self):
        self.process.kill()
        self.process.wait()


class Webhook(ThreadingHTTPServer):
    """`changes` gets each alert, with its `receiver`, when it starts to fire and when it resolves."""

    def __init__(self):
        self.changes = changes = []
        last = {}

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                # A group's message repeats its other alerts.
                for alert in message["alerts"]:
                    if last.get(key := (message["receiver"], alert["fingerprint"])) != alert["status"]:
                        last[key] = alert["status"]
                        changes.append(alert | {"receiver": message["receiver"].replace("\\", "")})
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
