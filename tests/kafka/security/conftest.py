"""One broker with every kind of listener, and ACLs on."""

import base64
import json
import time
from types import SimpleNamespace

import pytest

from tests.support.certificates import Authority
from tests.support.contracts import contract_text
from tests.support.kafka_broker import Broker
from tests.support.kafka_client import Kafka
from tests.support.registry_server import LoopbackServer

PASSWORD = "s3cr3t-right"
BRIEF_SECONDS = 8
_MODULES = "org.apache.kafka.common.security"


def _issue_token(request, _body):
    """An OAuth token endpoint. Its tokens are unsigned, which the broker's default validator takes."""
    client, _, secret = base64.b64decode(request.headers["Authorization"].split()[1]).decode().partition(":")
    if secret != PASSWORD:
        return 401, {"error": "invalid_client"}
    now = int(time.time())
    claims = {"sub": client, "iat": now - 60, "exp": now + 3600}
    if client == "brief":
        claims |= {"sub": "gate", "exp": now + BRIEF_SECONDS}
    if client == "stranger":
        claims["iat"] = claims["exp"] + 1
    parts = (
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims)
    )
    return 200, {"access_token": ".".join(part.rstrip("=") for part in parts) + ".", "token_type": "Bearer"}


@pytest.fixture(scope="session")
def secured(kafka_jars, tmp_path_factory):
    """The user `gate` may do anything, and `limited` only what a test grants."""
    folder = tmp_path_factory.mktemp("secured")
    authority = Authority(folder)
    identity = authority.issue("broker")
    (folder / "keystore.pem").write_text(identity.key.read_text() + identity.certificate.read_text())
    scram = f"{_MODULES}.scram.ScramLoginModule required;"
    logins = {
        "plain": f'{_MODULES}.plain.PlainLoginModule required user_gate="{PASSWORD}";',
        "scram-sha-256": scram,
        "scram-sha-512": scram,
        "oauthbearer": f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";',
    }
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:gate;User:CN=gate",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.certificate,
        "listener.name.mutual.ssl.client.auth": "required",
        # With any limit, the broker also ends a session when its token expires.
        "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        **{f"listener.name.sasl.{name}.sasl.jaas.config": login for name, login in logins.items()},
    }
    users = [("256", "gate"), ("512", "gate"), ("512", "limited")]
    accounts = [f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]" for bits, user in users]
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"}
    with (
        Broker(folder, listeners=listeners, properties=properties, format_arguments=accounts) as broker,
        LoopbackServer(_issue_token) as tokens,
    ):
        yield SimpleNamespace(
            kafka=Kafka(broker.address),
            addresses=broker.addresses,
            authority=authority,
            token_url=tokens.url,
            password=PASSWORD,
            brief_seconds=BRIEF_SECONDS,
        )


@pytest.fixture
def run_gate(secured, start_worker, tmp_path):
    """Starts a worker on a route that holds one good record and one bad one."""
    (tmp_path / "contract.yaml").write_text(contract_text("id: {type: integer, unique: true}"))

    def run(topics, listener, properties, *flags, **options):
        secured.kafka.produce(topics.raw, [b'{"id": 1}', b'{"id": "x"}'])
        trusting = {"ssl.ca.location": secured.authority.certificate} | properties
        (settings := tmp_path / f"{topics.raw}.properties").write_text(
            "".join(f"{k}={v}\n" for k, v in trusting.items())
        )
        route = topics._replace(brokers=secured.addresses[listener]).flags
        files = ["-c", tmp_path / "contract.yaml", "--kafka-config", settings]
        return start_worker(*route, *files, *flags, **options)

    return run
