"""A real Prometheus on loopback, and promtool."""

import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import yaml

from tests.support.tools import free_port, require_tool, wait_for

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_QUICK = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}


def promtool(*arguments):
    """Fails with promtool's output unless it succeeds."""
    command = [require_tool("promtool"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def scraping(*addresses, rule_files=(), **more):
    """A config for the workers at these HOST:PORT addresses; `more` adds sections, such as `alerting`."""
    job = {"job_name": "covenant-stream", "static_configs": [{"targets": list(addresses)}]}
    return {"scrape_configs": [job], "rule_files": [str(path) for path in rule_files], **more}


class Prometheus:
    """Runs `config`, a dict, scraping and evaluating twice a second. It first scrapes after about 5 s."""

    def __init__(self, folder, config, flags=()):
        folder.mkdir(parents=True)
        self.url = f"http://127.0.0.1:{free_port()}"
        self._log_path = folder / "prometheus.log"
        path = folder / "prometheus.yaml"
        path.write_text(yaml.safe_dump({**config, "global": {**config.get("global", {}), **_QUICK}}))
        command = [
            require_tool("prometheus"),
            f"--config.file={path}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.url.removeprefix('http://')}",
            *flags,
        ]
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_ready(self):
        wait_for(self._ready, "Prometheus")
        return self

    def api(self, path, **parameters):
        """The `data` of a reply from /api/v1."""
        try:
            with _DIRECT.open(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}") as reply:
                return json.load(reply)["data"]
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise AssertionError(f"{path} {parameters}: {refusal.read().decode()}") from None

    def query(self, expression):
        """Each series now, as (labels, value)."""
        found = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def rules(self):
        """Each loaded rule, with its `name`, `health` and `alerts`."""
        return [rule for group in self.api("rules")["groups"] for rule in group["rules"]]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _ready(self):
        assert self.process.poll() is None, self._log_path.read_text()
        try:
            _DIRECT.open(f"{self.url}/-/ready", timeout=30).close()
        except OSError:
            return False
        return True
