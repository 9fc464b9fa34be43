"""What comes out of the judge."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from covenant_stream.engine.batch import Oversized
from covenant_stream.engine.rows import Rows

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


@dataclass(slots=True)
class Verdict:
    """What one record broke, and whether that stops it. A clean record gets no verdict."""

    index: int
    violations: list[Violation]
    blocked: bool
    payload: bytes | Oversized | None = None
    """The original bytes; None for a tombstone, or if the record was given already parsed."""
    json: bytes | None = None
    """The record as JSON: the payload itself, a decoded rendering of it, or None if it is unreadable."""


@dataclass(slots=True)
class Outcome:
    """The verdicts on a batch."""

    rows: Rows
    verdicts: list[Verdict]
    """In order of index."""
    tombstones: int
    proved: int
    """Rows whose fields an accelerator cleared, so that the exact check did not run on them."""
    skipped: Counter[tuple[str, str]]
    """By label and rule, the checks that could not run because the source left a field out."""

    @property
    def count(self) -> int:
        return self.rows.count
