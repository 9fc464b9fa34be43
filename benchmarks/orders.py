"""The orders workload: seeded records, and the same rules for us and for the peers."""

import json
import random
from itertools import islice
from pathlib import Path

import orjson

from covenant_stream.cli.demo import traffic

CONTRACT = Path(__file__).parents[1] / "contracts" / "orders.yaml"
ID_PATTERN = "^ord_[a-z0-9]{12}$"
EMAIL_PATTERN = r"^[^@\s]+@[^@\s.]+\.[^@\s]*[^@\s.]$"
CURRENCIES = list(traffic.CURRENCIES)
JSON_SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "required": ["order_id", "amount_cents", "currency", "created_at"],
    "properties": {
        "order_id": {"type": "string", "pattern": ID_PATTERN},
        "amount_cents": {"type": "integer", "minimum": 0},
        "currency": {"type": "string", "enum": CURRENCIES},
        "customer_email": {"type": ["string", "null"], "format": "email"},
        "created_at": {"type": "string", "format": "date-time"},
    },
}


def contract_file(folder, unique):
    """The example contract, with or without its unique key."""
    text = CONTRACT.read_text()
    path = Path(folder) / f"orders-{'unique' if unique else 'plain'}.yaml"
    path.write_text(text if unique else text.replace(" unique: true,", ""))
    return path


def records(count, bad_share=0.0, shuffled=False, seed=1):
    """Orders as dicts, with distinct ids. A bad one has one spoiled field."""
    chance = random.Random(seed)
    for order in islice(traffic.orders(bad_share, 0, seed), count):
        yield dict(chance.sample(list(order.items()), len(order))) if shuffled else order


def write_ndjson(path, count, spaced=False, **options):
    dumps = (lambda order: json.dumps(order).encode()) if spaced else orjson.dumps
    with open(path, "wb") as file:
        file.writelines(dumps(order) + b"\n" for order in records(count, **options))
    return path
