import pytest

from tests.support.certificates import Authority

SSL = {"security.protocol": "SSL"}


def sasl(mechanism, password="{right}"):
    login = {"sasl.mechanism": mechanism, "sasl.username": "gate", "sasl.password": password}
    return "SASL", {"security.protocol": "SASL_SSL", **login}


def oauth(client="gate", secret="{right}"):
    return "SASL", {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": "{token_url}",
        "sasl.oauthbearer.client.id": client,
        "sasl.oauthbearer.client.secret": secret,
    }


def mutual(identity, passphrase="{right}"):
    files = {
        "ssl.certificate.location": f"{{{identity}.certificate}}",
        "ssl.key.location": f"{{{identity}.key}}",
    }
    return "MUTUAL", SSL | files | {"ssl.key.password": passphrase}


ACCEPTED = {
    "tls": ("TLS", SSL),
    "mutual tls": mutual("own"),
    "plain": sasl("PLAIN"),
    "scram-sha-256": sasl("SCRAM-SHA-256"),
    "oauthbearer": oauth(),
}
REFUSED = {
    "scram password": (sasl("SCRAM-SHA-512", "s3cr3t-wrong"), "authentication failed"),
    "oauth secret": (oauth(secret="s3cr3t-wrong"), "authentication failed"),
    "oauth token": (oauth(client="stranger"), "invalid_token"),
    "untrusted broker": (("TLS", SSL | {"ssl.ca.location": "{other.certificate}"}), "TLS handshake failed"),
    "untrusted client": (mutual("foreign"), "TLS handshake failed"),
    "key passphrase": (mutual("own", "s3cr3t-wrong"), "ssl.key.location"),
}


@pytest.fixture
def connect(secured, run_gate, tmp_path):
    other = Authority(tmp_path, "other")
    known = {
        "right": secured.password,
        "token_url": secured.token_url,
        "other": other,
        "own": secured.authority.issue("gate", passphrase=secured.password),
        "foreign": other.issue("gate"),
    }

    def start(way, *flags, **options):
        topics, (listener, properties) = secured.kafka.route(), way
        filled = {name: value.format(**known) for name, value in properties.items()}
        return topics, run_gate(topics, listener, filled, *flags, **options)

    return start


def assert_gated(secured, topics, worker):
    worker.wait_records(2)
    pages = "".join(worker.get(path)[1] for path in ("/metrics", "/healthz", "/readyz"))
    assert worker.stop() == 0
    assert secured.kafka.values(topics.valid) == [b'{"id": 1}']
    [letter] = secured.kafka.values(topics.dead)
    assert "s3cr3t" not in worker.log + pages + letter.decode()
    # How every JSON Web Token starts.
    assert "eyJ" not in worker.log


def test_records_flow_and_no_secret_shows_even_in_debug_output(secured, connect):
    # Workers mostly wait, so they run side by side.
    for topics, worker in [connect(way, "-X", "debug=security,conf,broker") for way in ACCEPTED.values()]:
        assert_gated(secured, topics, worker)


def test_secrets_come_from_variables_and_files(secured, connect, tmp_path):
    (tmp_path / "password").write_text(f"{secured.password}\n")
    variables = {
        "COVENANT_X_SASL_USERNAME": "gate",
        "COVENANT_X_SASL_PASSWORD_FILE": str(tmp_path / "password"),
    }
    way = "SASL", {"security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512"}
    assert_gated(secured, *connect(way, "--delivery", "exactly-once", env=variables))


def test_a_mistake_is_named_and_no_secret_is(connect):
    started = [(mistake, said, connect(way)[1]) for mistake, (way, said) in REFUSED.items()]
    for mistake, said, worker in started:
        assert worker.wait() == 2, mistake
        assert said in worker.log.splitlines()[-1], mistake
        assert "s3cr3t" not in worker.log, mistake
        assert "eyJ" not in worker.log, mistake
