"""A model's examples: records, each with the rules that it is meant to break."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from covenant_stream.contract.wording import quoted

EXAMPLE_KEYS = ("record", "key", "headers", "now", "breaks", "description")
BREAK_KEYS = ("field", "rule")


class Break(NamedTuple):
    field: str
    """As in a violation; empty for the record as a whole."""
    rule: str

    def __str__(self) -> str:
        return quoted(self.rule) + (f" at {quoted(self.field)}" if self.field else "")


class Example(NamedTuple):
    given: Mapping[str, Any]
    """`record`, and whichever of `key`, `headers` and `now` it has."""
    breaks: tuple[Break, ...]
    path: str
    line: int | None
