"""Turns each structured CloudEvent into its binary form, so that both get one verdict."""

import base64
from dataclasses import replace
from typing import Any

from covenant_stream.contract.wording import as_json
from covenant_stream.engine.batch import Batch, Decoded, Decoder, Headers
from covenant_stream.engine.reading import Unreadable, read_json
from covenant_stream.formats.wire import MalformedError

_CONTENT_TYPE, _STRUCTURED = "content-type", b"application/cloudevents"


class CloudEventDecoder:
    """A `Decoder` that gives each event's data, and its attributes as headers."""

    def __init__(self, values: Decoder, exact_digits: bool) -> None:
        self._values, self._exact_digits = values, exact_digits

    def __call__(self, batch: Batch) -> Decoded:
        payloads, headers = list(batch.payloads), list(batch.headers or [None] * len(batch.payloads))
        faults = {}
        for index, payload in enumerate(payloads):
            try:
                if payload and (event := self._structured(payload, headers[index] or ())):
                    headers[index] = _with_attributes(headers[index] or (), event)
                    payloads[index] = _data(event, dict(headers[index] or ()).get(_CONTENT_TYPE))
            except MalformedError as error:
                payloads[index], faults[index] = None, Unreadable(str(error))
        decoded = self._values(replace(batch, payloads=payloads, headers=headers))
        for index, fault in faults.items():
            decoded.records[index] = fault
        decoded.headers = headers
        return decoded

    def _structured(self, payload: bytes, headers: Headers) -> dict[str, Any] | None:
        """A pipe has no content type, and some SDKs leave it out, so `specversion` marks an event too."""
        named = dict(headers)
        announced = (named.get(_CONTENT_TYPE) or b"").lower().startswith(_STRUCTURED)
        may_be = "ce_specversion" not in named and (b"specversion" in payload or b"\\u" in payload)
        event = read_json(payload, self._exact_digits) if announced or may_be else None
        if type(event) is dict and "specversion" in event:
            return event
        if announced and type(event) is not Unreadable:
            raise MalformedError('not a structured CloudEvent: it is not a JSON object with "specversion"')
        return None


def _with_attributes(headers: Headers, event: dict[str, Any]) -> Headers:
    """Consumers take a structured event's attributes from its value alone."""
    kept = [
        (name, value)
        for name, value in headers
        if not name.startswith("ce_")
        and not (name == _CONTENT_TYPE and (value or b"").lower().startswith(_STRUCTURED))
    ]
    return kept + [
        (_CONTENT_TYPE if name == "datacontenttype" else f"ce_{name}", _text(value))
        for name, value in event.items()
        if value is not None and name not in ("data", "data_base64")
    ]


def _data(event: dict[str, Any], content_type: bytes | None) -> bytes:
    data, encoded = event.get("data"), event.get("data_base64")
    if (data is None) == (encoded is None):
        held = 'no "data"' if data is None else 'both "data" and "data_base64"'
        raise MalformedError(f"the CloudEvent has {held}")
    if data is not None:
        is_json = content_type is None or b"json" in content_type.lower()
        return as_json(data).encode() if is_json else _text(data)
    try:
        return base64.b64decode(encoded, validate=True)  # type: ignore[arg-type]
    except (ValueError, TypeError):
        raise MalformedError('the CloudEvent\'s "data_base64" is not base64') from None


def _text(value: Any) -> bytes:
    return (value if type(value) is str else as_json(value)).encode()
