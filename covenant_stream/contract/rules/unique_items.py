"""The `unique_items` rule."""

from collections.abc import Mapping
from typing import Any, ClassVar

from covenant_stream.contract.rules.base import Example, Operand, Rule, TermError
from covenant_stream.contract.types import FIELD_TYPES, SCALAR, FieldType, key_among
from covenant_stream.contract.wording import quoted


class UniqueItems(Rule):
    key, types = "unique_items", frozenset({"array"})
    term_schema: ClassVar = {"type": "boolean"}
    summary = "No two items may be equal. They are compared as `unique` compares values of their type."
    examples = (Example("{type: array, items: {type: float}, unique_items: true}", ("[1,2]",), ("[1,1.0]",)),)

    def __init__(self, term: Any, field_type: FieldType, siblings: Mapping[str, Any]) -> None:
        super().__init__(term, field_type, siblings)
        if term is not True:
            raise TermError(f"must be true or false, not {quoted(term)}")
        items = siblings.get("items")
        self._item_type = str(items.get("type")) if isinstance(items, Mapping) else "any"
        self.needs_digits = self._item_type not in SCALAR

    def _all_differ(self, items: list[Any]) -> bool:
        field_types = [FIELD_TYPES.get(self._item_type, FIELD_TYPES["any"])]
        return len(items) < 2 or len({key_among(field_types, item) for item in items}) == len(items)

    @classmethod
    def is_off(cls, term: Any) -> bool:
        return term is False

    def condition(self, value: Operand) -> str:
        return f"{value.bind(self._all_differ)}({value.written})"

    def complaint(self) -> str:
        return "has repeated items"
