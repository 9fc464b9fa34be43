"""The dead-letter envelope: one line of JSON that always fits its destination."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from covenant_stream.contract.model import Contract
from covenant_stream.engine.verdict import Oversized, Verdict

ENVELOPE_VERSION = 1
_LINE_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")


class Source(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int | None


class EnvelopeWriter:
    def __init__(self, contract: Contract, model: str, omit_payload: bool = False) -> None:
        self._model = model
        self._omit_payload = omit_payload
        self._head: dict[str, Any] = {
            "envelope": ENVELOPE_VERSION,
            "contract_id": contract.id,
            "contract_version": contract.version,
            "contract_hash": contract.hash,
            "model": model,
        }
        if contract.owner:
            self._head["owner"] = contract.owner
        if contract.unenforced:
            self._head["unenforced"] = [term.path for term in contract.unenforced]
        self._stamped: tuple[int, str] = (-1, "")

    def render(
        self,
        verdict: Verdict,
        row: int,
        now_ms: int,
        source: Source | None = None,
        limit: int | None = None,
        dropped: Sequence[str] = (),
    ) -> bytes:
        """The envelope, without a line end, in at most `limit` bytes if even the barest one fits.

        In Kafka, `row` is the offset. `dropped` names what the dead letter could not keep: `key`, `headers`.
        """
        model = self._model
        envelope = self._head.copy()
        envelope["row"] = row
        envelope["ts"] = self._stamp(now_ms)
        envelope["action"] = "blocked" if verdict.blocked else "warned"
        if source:
            envelope["source"] = source._asdict()
        if dropped:
            envelope["dropped"] = dropped
        envelope["violations"] = [violation.as_json(model, row) for violation in verdict.violations]
        payload = verdict.payload
        if self._omit_payload:
            envelope["payload_omitted"] = True
            payload = None
        elif isinstance(payload, Oversized):
            envelope.update(truncated=True, size=payload.size, sha256=payload.sha256)
            payload = payload.head
            envelope.update([_raw_entry(payload)])
        elif payload is None:
            envelope["record"] = _spliced(verdict.json or b"null")
        else:
            key, text = _raw_entry(payload)
            envelope["record"] = _spliced(verdict.json) if verdict.json else payload.decode(errors="replace")
            envelope[key] = text
        line = orjson.dumps(envelope)
        return line if limit is None or len(line) <= limit else _shrink(envelope, payload, limit)

    def _stamp(self, now_ms: int) -> str:
        second = now_ms // 1000
        if second != self._stamped[0]:
            self._stamped = (second, datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
        return self._stamped[1]


def _spliced(json: bytes) -> orjson.Fragment:
    """Valid JSON has line breaks only between its tokens, where spaces mean the same."""
    return orjson.Fragment(json.translate(_LINE_BREAKS_TO_SPACES))


def _raw_entry(payload: bytes) -> tuple[str, str]:
    try:
        return "raw", payload.decode()
    except UnicodeDecodeError:
        return "raw_base64", base64.b64encode(payload).decode()


def _shrink(envelope: dict[str, Any], payload: bytes | None, limit: int) -> bytes:
    """Give up `record`, then surplus violations, then the end of the payload, then all violations."""
    envelope.pop("record", None)
    violations = envelope["violations"]
    key = "raw" if "raw" in envelope else "raw_base64"
    while len(line := orjson.dumps(envelope)) > limit:
        if "truncated" not in envelope:
            envelope["truncated"] = True
            if payload is not None:
                envelope.update(size=len(payload), sha256=hashlib.sha256(payload).hexdigest())
        text = envelope.get(key, "")
        crowded = len(violations) > 1 and len(orjson.dumps(violations)) > limit // 4
        if crowded or (violations and not text):
            del violations[len(violations) // 2 :]
        elif text:
            written = len(orjson.dumps(text))
            room = max(0, written - (len(line) - limit))
            # A multiple of four characters keeps base64 decodable.
            envelope[key] = text[: len(text) * room // written // 4 * 4]
        else:
            break
    return line
