"""What the contract expects at one place in a record, for formats that can be read in more than one way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from covenant_stream.contract.model import Field, Model
from covenant_stream.engine.reading import needs_exact_digits


@dataclass(frozen=True)
class Shape:
    field: Field | None
    """None where the contract says nothing."""
    exact_digits: bool
    """Whether numbers in JSON text must keep the digits that a float would lose."""
    sql_nulls: bool = False
    """A database row has every column, so no value is ever absent."""

    @classmethod
    def of_record(cls, model: Model | None) -> Shape:
        if model is None:
            return cls(None, exact_digits=False)
        return cls(model.root, needs_exact_digits(model))

    def as_row(self) -> Shape:
        return Shape(self.field, self.exact_digits, sql_nulls=True)

    def in_change_event(self) -> Shape:
        event = self.field and Field("object", fields={"before": self.field, "after": self.field})
        return Shape(event, self.exact_digits, sql_nulls=True)

    @property
    def identity(self) -> int:
        return id(self.field)

    @property
    def wants_number(self) -> bool:
        """A contract that calls a timestamp or an enum an integer means the number that is written."""
        return self.field is not None and self.field.type in ("integer", "float", "decimal")

    @property
    def wants_text(self) -> bool:
        """Likewise, a contract that calls a date a string means the text that is written."""
        return self.field is not None and self.field.type == "string"

    @property
    def constrains_members(self) -> bool:
        return not self.sql_nulls and self._variant("object", "map") is not None

    def member(self, name: str | None = None) -> Shape:
        """Of an object's field; with no name, of any value in a map."""
        outer = self._variant("object", "map")
        declared = outer.fields.get(name) if outer and name is not None else None
        return self._at(declared or (outer.values if outer else None))

    def item(self) -> Shape:
        outer = self._variant("array")
        return self._at(outer.items if outer else None)

    def forbids(self, name: str) -> bool:
        return self.field is not None and self.field.strict and self.member(name).field is None

    def unset_is_null(self, name: str) -> bool:
        """Avro cannot say "absent" and Protobuf cannot say "null", so the contract tells which is meant."""
        field = self.member(name).field
        return not self.constrains_members or (field is not None and field.nullable)

    @property
    def variants(self) -> list[Shape]:
        """The objects of a tagged union. Read a value as the union to learn its tag, then as one of these."""
        return [self._at(each) for each in self.field.one_of if each.when] if self.field else []

    def variant_of(self, value: Any) -> int:
        """The `identity` of the one of `variants` that a value's tag selects, if any does."""
        return id(self.field and self.field.variant_for(value))

    def _variant(self, *types: str) -> Field | None:
        if self.field and self.field.select is not None and "object" in types:
            tags = (each.fields[self.field.select] for each in self.field.one_of if each.when)
            return Field("object", fields={self.field.select: next(tags)})
        variants = (self.field.one_of or (self.field,)) if self.field else ()
        return next((variant for variant in variants if variant.type in types), None)

    def _at(self, field: Field | None) -> Shape:
        return Shape(field, self.exact_digits, self.sql_nulls)
