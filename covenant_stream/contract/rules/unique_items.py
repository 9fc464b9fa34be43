"""The `unique_items` rule."""

from collections.abc import Mapping
from typing import Any, ClassVar

from covenant_stream.contract.kinds import Kind
from covenant_stream.contract.rules.base import Example, Operand, Rule, TermError
from covenant_stream.contract.values import value_key
from covenant_stream.contract.wording import quoted


def _all_differ(items: list[Any]) -> bool:
    return len(items) < 2 or len(set(map(value_key, items))) == len(items)


class UniqueItems(Rule):
    key, types = "unique_items", frozenset({"array"})
    term_schema: ClassVar = {"type": "boolean"}
    summary = (
        "No two items may be equal. Numbers are compared by value, and objects whatever their key order."
    )
    examples = (Example("{type: array, items: {type: float}, unique_items: true}", ("[1,2]",), ("[1,1.0]",)),)

    def __init__(self, term: Any, kind: Kind, siblings: Mapping[str, Any]) -> None:
        super().__init__(term, kind, siblings)
        if term is not True:
            raise TermError(f"must be true or false, not {quoted(term)}")

    @classmethod
    def is_off(cls, term: Any) -> bool:
        return term is False

    def condition(self, value: Operand) -> str:
        return f"{value.bind(_all_differ)}({value.written})"

    def complaint(self) -> str:
        return "has repeated items"
