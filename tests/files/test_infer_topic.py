import json
from datetime import date
from decimal import Decimal

import pytest

from tests.support.cli import covenant
from tests.support.registry_records import Writers, avro_record

pytestmark = pytest.mark.kafka


def infer(kafka, topic, *flags):
    done = covenant("infer", "--brokers", kafka.address, "--topic", topic, "--format", "json", *flags)
    assert done.returncode == 0, done.err
    result = json.loads(done.out)
    return result, result["contract"]["models"][topic]["fields"]


def test_a_draft_comes_from_the_most_recent_records_and_commits_nothing(kafka):
    topic = kafka.topic(2)
    values = [*(json.dumps({"n": number}) for number in range(100)), None, "not json"]
    kafka.produce(topic, [{"value": value, "partition": at % 2} for at, value in enumerate(values)])
    result, fields = infer(kafka, topic, "--sample", 12)
    assert (result["sampled"], result["truncated"]) == (10, True)
    assert fields == {"n": {"type": "integer", "required": True, "min": 90, "max": 99}}
    groups = kafka.admin.list_consumer_groups().result(60).valid
    assert "covenant-reader" not in [group.group_id for group in groups]


def test_a_draft_of_change_events_describes_their_rows(kafka):
    topic = kafka.topic()
    source = {"connector": "postgresql", "table": "orders"}
    events = [
        {"op": "c", "before": None, "after": {"id": 1}, "source": source},
        {"op": "d", "before": {"id": 7}, "after": None, "source": source},
    ]
    kafka.produce(topic, [*map(json.dumps, events), None])
    result, fields = infer(kafka, topic, "--envelope", "debezium")
    assert (result["sampled"], result["truncated"]) == (1, False)
    assert fields == {"id": {"type": "integer", "required": True, "min": 1, "max": 1}}


def test_a_draft_of_avro_records_has_their_logical_types(kafka, registry):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = avro_record("Sale", price=price, day={"type": "int", "logicalType": "date"})
    topic = kafka.topic()
    sale = Writers(registry.url).avro(schema, {"price": Decimal("19.99"), "day": date(2024, 1, 1)})
    kafka.produce(topic, [sale])
    _, fields = infer(kafka, topic, "--schema-registry", registry.url)
    assert {name: field["type"] for name, field in fields.items()} == {"price": "decimal", "day": "date"}
