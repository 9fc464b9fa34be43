"""Example orders, and a way to send records at a steady rate."""

import random
import time
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import TYPE_CHECKING, Any, TypeVar

import orjson

from covenant_stream.clock import utc_stamp
from covenant_stream.errors import CovenantError
from covenant_stream.kafka.client.clients import open_client

if TYPE_CHECKING:
    from covenant_stream.config.connection import Connection

Order = dict[str, Any]
Message = tuple[bytes | None, bytes | None, list[tuple[str, bytes | None]]]
"""A value, a key and headers."""
Item = TypeVar("Item")

CURRENCIES = ("USD", "EUR", "GBP")
SPOILS: tuple[Order, ...] = (
    {"order_id": "ORD-UPPERCASE"},
    {"amount_cents": -50},
    {"currency": "JPY"},
    {"customer_email": "not-an-email"},
    {"created_at": "yesterday"},
    {"internal_debug": True},
)
_TICK_SECONDS = 0.05


def orders(bad_share: float, repeated_share: float, seed: int | None = None) -> Iterator[Order]:
    """Orders without end. A bad one has one spoiled field; a repeated one is the last clean one again."""
    chance = random.Random(seed)
    clean = None
    for number in count(chance.getrandbits(48)):
        bits, fate = chance.getrandbits(64), chance.random()
        order = {
            # An odd multiplier permutes the 48-bit numbers, so no id comes twice by chance.
            "order_id": f"ord_{number * 0x9E3779B97F4B % 2**48:012x}",
            "amount_cents": bits % 500_000,
            "currency": CURRENCIES[(bits >> 20) % len(CURRENCIES)],
            "customer_email": f"user{(bits >> 24) % 100_000}@example.com",
            "created_at": utc_stamp(int(time.time()) if seed is None else 1_767_225_600 + (bits >> 39)),
        }
        if fate < bad_share:
            yield order | chance.choice(SPOILS)
        elif clean and fate < bad_share + repeated_share:
            yield clean
        else:
            yield (clean := order)


def as_message(order: Order) -> Message:
    """Keyed by id, so that repeats share a partition."""
    return orjson.dumps(order), order["order_id"].encode(), []


def paced(source: Iterator[Item], per_second: int | None) -> Iterator[list[Item]]:
    """Batches, at that rate or as fast as they are taken."""
    started, sent = time.monotonic(), 0
    while True:
        due = 1000 if per_second is None else int((time.monotonic() - started) * per_second) + 1 - sent
        if due <= 0:
            time.sleep(_TICK_SECONDS)
            continue
        if not (batch := list(islice(source, min(due, 1000)))):
            return
        sent += len(batch)
        yield batch


class Sender:
    def __init__(self, connection: "Connection", topic: str) -> None:
        from confluent_kafka import Producer

        self._topic = topic
        self._failure: str | None = None
        fixed = {"enable.idempotence": True, "delivery.report.only.error": True, "on_delivery": self._failed}
        self._producer = open_client(connection, Producer, {"partitioner": "murmur2_random"}, fixed)

    def produce(self, batch: Iterable[Message]) -> None:
        from confluent_kafka import KafkaException

        while len(self._producer) > 10_000:
            self._producer.poll(_TICK_SECONDS)
        try:
            for value, key, headers in batch:
                self._producer.produce(self._topic, value, key, headers=[*headers])
        except (KafkaException, BufferError) as error:
            self._failure = str(error)
        self._producer.poll(0)
        self._check()

    def finish(self) -> None:
        if undelivered := self._producer.flush(20):
            self._failure = f"{undelivered} records were not acknowledged in time"
        self._check()

    def _failed(self, error: Any, _message: object) -> None:
        self._failure = error.str()

    def _check(self) -> None:
        if self._failure:
            raise CovenantError(f"cannot write to topic {self._topic}: {self._failure}")


class OrderSender(Sender):
    def send(self, batch: list[Order]) -> None:
        self.produce(map(as_message, batch))
