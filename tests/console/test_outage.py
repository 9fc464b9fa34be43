"""The console while a real broker goes down and comes back."""

from covenant_stream.config.connection import Connection
from tests.support.dead_letters import envelopes, order, orders_text
from tests.support.kafka_broker import Broker
from tests.support.kafka_client import Kafka


def test_an_outage_is_named_and_no_letter_is_lost_or_doubled(kafka_jars, start_console, tmp_path):
    lines = envelopes(orders_text("EUR"), list(map(order, range(5))), topic="raw")
    with Broker(tmp_path) as broker:
        topic = (kafka := Kafka(broker.address)).topic()
        kafka.produce(topic, lines[:3])
        console = start_console(dlq_topics=[(Connection(broker.address), topic)])
        before = console.wait("letters", lambda found: found["held"] == 3, contract="orders")["letters"]
        broker.kill()
        console.wait("overview", lambda found: broker.address in (found["sources"][0]["problem"] or ""))
        assert console.api("letters", contract="orders")["letters"] == before
        broker.start()
        Kafka(broker.address).produce(topic, lines[2:])
        after = console.wait("letters", lambda found: found["held"] >= 5, contract="orders")["letters"]
        assert len(after) == 5
        assert after[2:] == before
        console.wait("overview", lambda found: not found["sources"][0]["problem"])
