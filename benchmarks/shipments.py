"""The shipments workloads: seeded records, parts of the example contract, and the same rules for the peer."""

import json
import random
import time
import uuid

import yaml

from benchmarks import orders
from benchmarks.harness import ROOT
from covenant_stream.clock import utc_stamp

CONTRACT = ROOT / "contracts/shipments.yaml"
RULES = ("check", "threshold", "lateness", "keys")
_STATES = ["created", "packed", "shipped"]


def _closed(required, **properties):
    return {"type": "object", "additionalProperties": False, "required": required, "properties": properties}


_TEXT, _TIME = {"type": "string"}, {"type": "string", "format": "date-time"}
JSON_SCHEMA = _closed(
    ["shipment_id", "state", "created_at"],
    shipment_id={"type": "string", "format": "uuid"},
    state={"enum": _STATES},
    price={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1e10},
    customer=_closed([], email={"type": "string", "format": "email"}),
    lines={
        "type": "array",
        "minItems": 1,
        "items": _closed(["sku"], sku=_TEXT, qty={"type": "integer", "minimum": 1}),
    },
    labels={"type": "object", "additionalProperties": _TEXT},
    note={"type": "string", "maxLength": 200},
    created_at=_TIME,
    shipped_at=_TIME,
)


def records(count):
    """Clean shipments of the last hour, so that none is late."""
    chance, now = random.Random(1), int(time.time())
    for number in range(count):
        bits = chance.getrandbits(128)
        created = now - bits % 3600
        shipment = {
            "shipment_id": str(uuid.UUID(int=bits)),
            "state": _STATES[bits % 3],
            "price": (1 + (bits >> 8) % 50_000) / 100,
            "customer": {"email": f"user{number}@example.com"},
            "lines": [
                {"sku": f"SKU-{(bits >> 30 + at) % 9999}", "qty": 1 + at} for at in range(1 + bits % 7 // 3)
            ],
            "labels": {"carrier": "post"},
            "created_at": utc_stamp(created),
        }
        yield shipment | {"shipped_at": utc_stamp(created + (bits >> 50) % 600)} if bits % 5 else shipment


def model(rules=()):
    """The example's fields, with only these of its other `RULES`."""
    whole = yaml.safe_load(CONTRACT.read_text())["models"]["shipments"]
    whole["fields"]["shipment_id"]["unique"] = "keys" in rules
    terms = {
        "check": {"checks": whole["checks"]},
        "threshold": {"quality": whole["quality"][:1]},
        "lateness": {"event_time": "created_at", "sla": {"late_data_window": "6h"}},
        "keys": {"unique_together": whole["unique_together"]},
    }
    return {"strict": True, "fields": whole["fields"]} | {
        key: value for rule in rules for key, value in terms[rule].items()
    }


def contract_text(models, version="2.0.0", **more):
    return json.dumps({"covenant": 1, "id": "bench", "version": version, "models": models, **more})


def renamed(mapping):
    """As the older version had it: `state` was `status`."""
    return {"status" if name == "state" else name: value for name, value in mapping.items()}


def older_schema():
    required = list(renamed(dict.fromkeys(JSON_SCHEMA["required"])))
    return _closed(required, **renamed(JSON_SCHEMA["properties"]))


def event_types():
    """Three models and their schemas, by the value of `type`."""
    order = next(iter(yaml.safe_load(orders.CONTRACT.read_text())["models"].values()))["fields"]
    order["order_id"]["unique"] = False
    kinds = {
        "shipped": (model()["fields"], JSON_SCHEMA),
        "ordered": (order, orders.JSON_SCHEMA),
        "refunded": (order, orders.JSON_SCHEMA),
    }
    tag = {"type": {"type": "string", "required": True}}
    models = {name: {"strict": True, "fields": tag | fields} for name, (fields, _) in kinds.items()}
    schemas = [
        _closed(["type", *schema["required"]], type={"const": name}, **schema["properties"])
        for name, (_, schema) in kinds.items()
    ]
    return models, schemas


def events(count):
    chance, shipped, ordered = random.Random(2), records(count), orders.records(count)
    for name in chance.choices(["shipped", "ordered", "refunded"], k=count):
        yield {"type": name} | next(shipped if name == "shipped" else ordered)


def half_outdated(count):
    chance = random.Random(3)
    return (renamed(record) if chance.random() < 0.5 else record for record in records(count))
