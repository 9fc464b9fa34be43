import configparser
import shlex
import subprocess
import sys

from covenant_stream.kafka.runner import DRAIN_SECONDS
from tests.support.cli import ROOT
from tests.support.containers import Container, Host, feed_and_stop, on_test_broker
from tests.support.tools import free_port, require_tool

UNIT = ROOT / "deploy/systemd/covenant-worker.service"
INSTALLED = {"/opt/covenant": sys.prefix}


def test_systemd_has_no_complaint(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(Host(tmp_path, INSTALLED).local(UNIT.read_text()))
    command = [require_tool("systemd-analyze"), "verify", unit]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # An unknown key is only a warning.
    assert done.returncode == 0 and UNIT.name not in done.stderr, done.stderr


def test_the_unit_starts_a_worker_on_the_example_config(kafka, tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    assert int(unit["Service"]["TimeoutStopSec"]) > DRAIN_SECONDS
    with Host(tmp_path, INSTALLED | on_test_broker(kafka, "127.0.0.1:9092")) as host:
        config = host.mount("/etc/covenant") / "worker.yaml"
        config.write_text(host.local(UNIT.with_name("worker.yaml").read_text()))
        host.mount("/etc/covenant/contracts", ROOT / "contracts")
        worker = host.start(
            Container(
                shlex.split(unit["Service"]["ExecStart"]), {"COVENANT_HTTP": f"127.0.0.1:{free_port()}"}
            )
        )
        feed_and_stop(host, kafka, worker)
