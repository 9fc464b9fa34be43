"""What the tests of quality terms, alerts, safe changes and the trail share."""

import json
from datetime import UTC, datetime

from covenant_stream.engine.batch import Batch, Origins

NOW_MS = 1_772_366_400_000
"""2026-03-01T12:00:00Z."""


def contract_text(version="1.0.0", states="new, paid", model="", top="", name="sales", unique=False):
    """`model` is one more line for the model, and `top` more lines for the contract."""
    return f"""\
covenant: 1
id: {name}
version: {version}
owner: {name}@example.com
models:
  sales:
    event_time: at
    fields:
      id: {{type: integer, required: true, unique: {str(unique).lower()}}}
      state: {{type: string, allowed: [{states}]}}
      email: {{type: string, nullable: true, sensitive: true}}
      at: {{type: timestamp}}
    {model}
{top}
"""


def stamp(epoch_ms):
    return (
        datetime.fromtimestamp(epoch_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )


def sale(number, state="new", **more):
    return json.dumps({"id": number, "state": state, **more}).encode()


def sales(numbers, state="new", **more):
    return [sale(number, state, **more) for number in numbers]


def lines(payloads):
    return b"".join(payload + b"\n" for payload in payloads)


def batch(payloads, first=0, partition=0, now_ms=NOW_MS):
    offsets = list(range(first, first + len(payloads)))
    return Batch(payloads, Origins(offsets, now_ms, [partition] * len(payloads)))


def replace_file(path, text):
    """At once, so that a gate never reads half of it."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)
