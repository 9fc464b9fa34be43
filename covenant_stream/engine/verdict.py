"""What comes out of the judge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from covenant_stream.contract.model import Contract, Model
from covenant_stream.engine.batch import Origins, Oversized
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
    model: str | None = None
    """The model that the record selected, if the contract has `select`."""

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """A pickle from an earlier release lacks the newer fields."""
        Violation.__init__(self, **state[1])

    def as_json(self, model: str, row: int | None) -> dict[str, Any]:
        entry: dict[str, Any] = {"model": self.model or model}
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


class Scope(NamedTuple):
    """One model of one version of a contract."""

    contract: Contract
    model: Model


@dataclass(slots=True)
class Verdict:
    """What one record broke, and whether that stops it. A clean record gets no verdict."""

    index: int
    violations: list[Violation]
    blocked: bool
    payload: bytes | Oversized | None
    """The original bytes; None for a tombstone, or if the record was given already parsed."""
    json: bytes | None
    """The record as JSON: the payload itself, a decoded rendering of it, or None if it is unreadable."""
    scope: Scope = field(compare=False, repr=False)
    """What gave the verdict."""


class PartOutcome(NamedTuple):
    """The verdicts of one model of one version on its part of a batch."""

    scope: Scope
    rows: Rows
    indexes: Sequence[int]
    """All the rows that it judged, and their indexes in the batch."""
    ceded: set[int]
    """Those of its rows whose verdict another part gave, numbered from 0."""
    verdicts: list[Verdict]
    tombstones: int
    proved: int
    """Rows whose fields an accelerator cleared, so that the exact check did not run on them."""
    skipped: Counter[tuple[str, str]]
    """By label and rule, the checks that could not run because the source left a field out."""

    @property
    def records(self) -> int:
        return self.rows.count - len(self.ceded)


@dataclass(slots=True)
class Outcome:
    """The verdicts on a batch."""

    origins: Origins
    verdicts: list[Verdict]
    """In order of index."""
    parts: list[PartOutcome]
    unjudged: set[str]
    """Sentences on the rules that this kind of input cannot be held to."""

    @property
    def count(self) -> int:
        return len(self.origins.offsets)

    @property
    def tombstones(self) -> int:
        return sum(part.tombstones for part in self.parts)

    @property
    def proved(self) -> int:
        return sum(part.proved for part in self.parts)
