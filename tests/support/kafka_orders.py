"""Orders to send through a worker, under contracts/orders.yaml."""

import json

from tests.support.cli import ROOT, covenant

ORDERS = ROOT / "contracts" / "orders.yaml"
DELIVERIES = ["at-least-once", "exactly-once"]


def order(number, **changes):
    fields = {"amount_cents": 100, "currency": "USD", "created_at": "2026-01-02T03:04:05Z"}
    return json.dumps({"order_id": f"ord_{number:012d}", **fields, **changes}).encode()


def bad_order(number):
    return order(number, amount_cents=-1)


def run_to_end(topics, *arguments, contract=ORDERS, code=0):
    """Runs a worker over what the raw topic holds."""
    flags = ["-c", contract, *topics.flags, "--exit-at-end", "--http", "off"]
    done = covenant("worker", *flags, *arguments, timeout=120)
    assert done.returncode == code, done.err
    return done


def envelopes(kafka, topics):
    return [json.loads(value) for value in kafka.values(topics.dead)]


def rules(kafka, topics):
    """The source offset and the first broken rule of each dead letter."""
    return [(each["source"]["offset"], each["violations"][0]["rule"]) for each in envelopes(kafka, topics)]
