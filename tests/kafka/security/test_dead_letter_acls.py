"""The ACLs that docs/dead-letters.md lists are enough, and a missing one is named."""

from confluent_kafka.admin import AclOperation, ResourceType

from tests.kafka.security.test_acls import grant
from tests.support.cli import covenant
from tests.support.dead_letters import Site, order


def test_audit_and_replay_need_only_the_listed_rights(secured, tmp_path):
    site = Site(secured.kafka, tmp_path)
    site.produce(order(1))
    site.gate()
    site.fix()
    route, ledger, admin = site.route, f"{site.route.raw}.replayed", secured.kafka.admin
    login = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": secured.authority.certificate,
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "limited",
        "sasl.password": secured.password,
    }
    site.flags += [
        "--brokers",
        secured.addresses["SASL"],
        *(f"-X{name}={value}" for name, value in login.items()),
    ]

    def refusal(*command):
        done = covenant(*command, *site.flags)
        assert done.returncode == 2
        return done.err

    reading = (AclOperation.READ, AclOperation.DESCRIBE_CONFIGS)
    topics = (route.raw, route.valid, route.dead, ledger)
    grant(admin, [(ResourceType.TOPIC, topic, right) for topic in topics for right in reading])
    assert f"group {route.group}: grant Describe" in refusal("audit")
    grant(admin, [(ResourceType.GROUP, route.group, AclOperation.DESCRIBE)])
    assert site.audit()["clean"]
    assert site.replay()["sent"] == 1

    assert f"cannot create topic {ledger}" in refusal("dlq", "replay", "--execute")
    grant(admin, [(ResourceType.TOPIC, ledger, AclOperation.CREATE)])
    for kind, name in (
        (ResourceType.TRANSACTIONAL_ID, ledger),
        (ResourceType.TOPIC, route.raw),
        (ResourceType.TOPIC, ledger),
    ):
        assert "not authorized to replay" in refusal("dlq", "replay", "--execute")
        grant(admin, [(kind, name, AclOperation.WRITE)])
    assert site.replay("--execute")["sent"] == 1
    assert secured.kafka.values(route.raw) == [order(1)] * 2
