"""Tokens that expire: OAuth's, and Amazon MSK's from a stand-in for its signer, which never asks AWS."""

import os
import sys
import time

import pytest

from covenant_stream.config.connection import Connection
from covenant_stream.errors import CovenantError, UnavailableError
from covenant_stream.kafka.client.clients import _signer_for, open_client
from covenant_stream.kafka.client.cluster import Cluster
from tests.support.cli import ROOT

MSK = {"sasl.mechanism": "AWS_MSK_IAM", "aws.region": "eu-west-1"}
PACKAGE = "aws_msk_iam_sasl_signer"
STAND_IN = """
import base64, json, pathlib, time

def generate_auth_token(region):
    assert region == "eu-west-1"
    if pathlib.Path(__file__).with_name("down").exists():
        raise OSError("the signer is down")
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": "gate", "iat": now - 60, "exp": now + SECONDS}
    token = "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode() + "." for part in parts)
    return token.replace("=", ""), (now + SECONDS) * 1000
"""


@pytest.fixture(autouse=True)
def no_earlier_signer():
    """A process keeps one for each region, with the stand-in that it was made from."""
    _signer_for.cache_clear()


@pytest.fixture
def signer(secured, tmp_path, monkeypatch):
    """The stand-in's folder. It comes before any real signer, here and in workers."""
    (folder := tmp_path / PACKAGE).mkdir()
    (folder / "__init__.py").touch()
    (folder / "MSKAuthTokenProvider.py").write_text(f"SECONDS = {secured.brief_seconds}{STAND_IN}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{ROOT}")
    yield folder
    for name in (PACKAGE, f"{PACKAGE}.MSKAuthTokenProvider"):
        sys.modules.pop(name, None)


def connection(secured, properties):
    trusting = {"ssl.ca.location": str(secured.authority.certificate)}
    return Connection(secured.addresses["SASL"], trusting | properties)


def test_every_client_works_after_idling_past_its_tokens_expiry(secured, signer, run_gate):
    oauth = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": secured.token_url,
        "sasl.oauthbearer.client.id": "brief",
        "sasl.oauthbearer.client.secret": secured.password,
    }
    started = []
    for properties in (oauth, MSK):
        topics, trail = secured.kafka.route(), secured.kafka.topic()
        flags = ["--delivery", "exactly-once", "--trail-topic", trail, "-X", "debug=security"]
        worker = run_gate(topics, "SASL", properties, *flags)
        started.append((topics, trail, worker, Cluster(connection(secured, properties))))
    for topics, _, worker, cluster in started:
        worker.wait_records(2)
        assert cluster.bounds(topics.raw, 0) == (0, 2)

    time.sleep(2 * secured.brief_seconds)

    for topics, trail, worker, cluster in started:
        entries = secured.kafka.end(trail)
        secured.kafka.produce(topics.raw, [b'{"id": 2}'])
        with cluster:
            assert cluster.bounds(topics.raw, 0) == (0, 3)
            assert cluster.topic(topics.raw).max_bytes
        worker.wait_records(3)
        assert worker.stop() == 0
        assert secured.kafka.values(topics.valid) == [b'{"id": 1}', b'{"id": 2}']
        assert secured.kafka.end(trail) > entries
        # How every JSON Web Token starts.
        assert "eyJ" not in worker.log


def test_a_signer_that_fails_at_the_start_is_named(secured, signer, run_gate):
    (signer / "down").touch()
    worker = run_gate(secured.kafka.route(), "SASL", MSK)
    assert worker.wait() == 2
    assert "cannot get a token for Amazon MSK: the signer is down" in worker.log


def test_a_signer_that_fails_later_is_waited_for(secured, signer, caplog):
    topic, signed_in = secured.kafka.topic(), connection(secured, MSK)
    Cluster(signed_in).close()
    (signer / "down").touch()
    time.sleep(secured.brief_seconds)
    with Cluster(signed_in) as cluster:
        assert "the signer is down" in caplog.text
        with pytest.raises(UnavailableError, match="authentication failed"):
            cluster.partitions(topic)
        (signer / "down").unlink()
        assert cluster.partitions(topic) == 1


def test_msk_needs_a_region_and_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, PACKAGE, None)
    with pytest.raises(CovenantError, match=r"-X aws\.region="):
        open_client(Connection("127.0.0.1:1", {"sasl.mechanisms": "aws_msk_iam"}), dict)
    with pytest.raises(CovenantError, match='the "msk" extra'):
        open_client(Connection("127.0.0.1:1", MSK), dict)
