"""A changed contract id, for a worker that may not list the cluster's groups."""

import pytest
from confluent_kafka.admin import AclOperation, ResourceType

from tests.kafka.security.test_acls import grant, minimum
from tests.support.kafka_orders import ORDERS, order


@pytest.mark.parametrize("visible", [True, False])
def test_the_old_group_is_named_if_it_can_be_seen_and_else_there_is_a_warning(secured, start_worker, visible):
    kafka = secured.kafka
    topics = kafka.route()
    old = f"covenant-gate.earlier.{topics.raw}"
    topics = topics._replace(group=f"covenant-gate.orders.{topics.raw}", brokers=secured.addresses["SASL"])
    kafka.produce(topics.raw, [order(0)])
    kafka.produce(topics.valid, [order(0)])
    kafka.commit(topics._replace(group=old), {0: 1})
    left_over = [(ResourceType.GROUP, old, AclOperation.READ)] if visible else []
    grant(kafka.admin, [*minimum(topics).values(), *left_over])
    login = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": secured.authority.certificate,
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "limited",
        "sasl.password": secured.password,
    }
    flags = [part for name, value in login.items() for part in ("-X", f"{name}={value}")]
    worker = start_worker("-c", ORDERS, *topics.flags[:-2], *flags, "--exit-at-end")
    assert worker.wait() == (2 if visible else 0), worker.log
    assert (f"--group {old}" if visible else f"{topics.valid} already has records") in worker.log
