"""What goes into the judge, and what comes out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from covenant_stream.engine.window.protocol import Origins

Headers = Sequence[tuple[str, bytes | None]]

UNDECLARED = "<undeclared>"
"""The one label that all undeclared keys share."""


@dataclass(slots=True)
class Violation:
    """One way in which one record breaks its contract."""

    field: str
    """The path, such as `lines[2].sku`; empty for the record as a whole."""
    rule: str
    message: str
    value: str | None = None
    """The offending value, shortened; None if it is missing, null, undeclared or sensitive."""
    label: str = ""
    """The path with nothing from the record in it, such as `lines[].sku`. Safe as a metric label."""
    blocks: bool = True
    order: int = 0
    """The field's place in the contract, by which violations are listed."""
    count: int = 1
    """Above 1 only past the listing limit of a record, where one entry stands for the rest of its kind."""

    def as_json(self, model: str, row: int | None) -> dict[str, Any]:
        entry: dict[str, Any] = {"model": model}
        if self.field:
            entry["field"] = self.field
        entry["rule"] = self.rule
        if row is not None:
            entry["row"] = row
        if self.value is not None:
            entry["value"] = self.value
        entry["message"] = self.message if row is None else f"row {row}: {self.message}"
        if self.count > 1:
            entry["count"] = self.count
        return entry


class Oversized(NamedTuple):
    """What is kept of a line that was too long to hold."""

    head: bytes
    size: int
    sha256: str


@dataclass(slots=True)
class Verdict:
    """The judgement of a record that broke something. A clean record gets none."""

    index: int
    violations: list[Violation]
    blocked: bool
    payload: bytes | Oversized | None = None
    """The original bytes; None for a tombstone, or if the record was given already parsed."""
    json: bytes | None = None
    """The record as JSON: the payload itself, a decoded rendering of it, or None if it is unreadable."""


@dataclass(slots=True)
class Outcome:
    """The judgement of a batch."""

    count: int
    verdicts: list[Verdict] = field(default_factory=list)
    """In order of index."""
    tombstones: int = 0
    proved: int = 0
    """Records that the fast path showed clean without parsing them."""
    records: Sequence[Any] | None = None
    """With `keep_records`: each parsed record, or None where there was nothing to judge."""
    skipped: Counter[tuple[str, str]] | None = None
    """By label and rule, the checks that could not run for fields that the source left out."""


@dataclass(slots=True)
class Batch:
    """Payloads to judge together. None is a tombstone."""

    payloads: Sequence[bytes | None]
    origins: Origins
    headers: Sequence[Headers | None] | None = None
    """They can name a payload's schema."""
    refused: Mapping[int, str] = field(default_factory=dict)
    """Records that their destination will not take, by index, with the reason. They are blocked."""


@dataclass(slots=True)
class Decoded:
    """A decoder's reading of a batch."""

    records: list[Any]
    """JSON values (see `engine.natives`), one per payload. None for a tombstone or an unreadable one."""
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """Why a payload holds no record, without quoting it."""
    unjudged: Sequence[int] = ()
    """Records that go on without a verdict. One that is also `releasing` still gives its unique keys."""
    releasing: Sequence[int] = ()
    replacing: Sequence[int] = ()
    """As in `Claims`."""
    withheld: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """Top-level fields that the source left out of a record: their absence is no violation."""
    render: Callable[[int], bytes | None] | None = None
    """The JSON to show in a record's envelope."""


Decoder = Callable[[Batch], Decoded]
"""Reads payloads that are not plain JSON records. Raises `UnavailableError` if it cannot tell yet."""
