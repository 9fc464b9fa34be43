"""Clears parsed records that the prover could not, with jsonschema-rs, which is quicker than the exact check.

It is given a schema that only clean records pass. That schema need not pass them all.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from covenant_stream.contract.model import Field, type_of
from covenant_stream.contract.pattern_spelling import to_ecma
from covenant_stream.contract.rules.facets import Among, Bound, Digits, Facet, Matches, Size
from covenant_stream.contract.types import NUMERIC, TEXTUAL

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-04/schema#"
"""The last in which 1.0 is no integer."""
_NOTHING: Schema = {"not": {}}
_NOT_NULL = ["object", "array", "string", "number", "boolean"]
_TYPES = {"float": "number", "decimal": "number", "map": "object"} | dict.fromkeys(TEXTUAL, "string")
_EXACT_IN_A_DOUBLE = 2**53
_LARGE_MODEL = 200
"""With more fields, loading the library costs less than compiling the exact check does."""
_FIELDS_WORTH_A_TRY = 100_000
"""Checking this many costs about what loading the library does."""
_REST_AFTER_A_MISS = 64


class Screen:
    """Starts once the exact check has spent long enough on clean records, and rests when it clears few."""

    def __init__(self, root: Field) -> None:
        self._root = root
        self._is_valid: Callable[[Any], bool] | None = None
        self._clean_until_a_try = 0 if root.size > _LARGE_MODEL else _FIELDS_WORTH_A_TRY // root.size

    def doubtful(self, unproved: Sequence[int], records: Iterable[tuple[int, Any]]) -> Sequence[int]:
        """Those of the unproved rows that still need the exact check. Their `records` are read on demand."""
        if self._clean_until_a_try > 0 or not unproved:
            return unproved
        is_valid = self._is_valid = self._is_valid or sure_test(self._root)
        doubtful = [index for index, record in records if not is_valid(record)]
        if 2 * len(doubtful) > len(unproved):
            self._clean_until_a_try = _REST_AFTER_A_MISS * (len(unproved) - 1)
        return doubtful

    def learn(self, clean: int) -> None:
        """Told how many rows the exact check found clean."""
        self._clean_until_a_try -= clean


def sure_test(root: Field) -> Callable[[Any], bool]:
    """True only of a clean record, even if its numbers were rounded to doubles as it was read."""
    import jsonschema_rs

    writer = _Writer()
    schema = {"$schema": _DRAFT, **writer.field(root), "definitions": writer.definitions}
    try:
        return jsonschema_rs.validator_for(schema, pattern_options=jsonschema_rs.RegexOptions()).is_valid
    except (jsonschema_rs.ValidationError, ValueError):
        # A pattern is too large for it, or the schema too deep.
        return lambda _: False


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def field(self, field: Field) -> Schema:
        schema = self._value(field)
        if not field.nullable:
            return schema
        if isinstance(schema.get("type"), str) and schema.keys().isdisjoint(("enum", "allOf", "not")):
            return schema | {"type": [schema["type"], "null"]}
        return {"anyOf": [{"type": "null"}, schema]}

    def _value(self, field: Field) -> Schema:
        if field.type == "object":
            schema = self._object(field)
        elif field.one_of:
            schema = {"anyOf": [self._variant(variant, field.select) for variant in field.one_of]}
        else:
            schema = {"type": _NOT_NULL if field.type == "any" else _TYPES.get(field.type, field.type)}
        if element := field.items or field.values:
            schema["items" if field.items else "additionalProperties"] = self.field(element)
        facets = [rule.facet() for rule in field.rules]
        if pattern := type_of(field).text_pattern:
            facets.append(Matches(f"^(?:{pattern})$"))
        for keywords in (_keywords(field.type, facet) for facet in facets):
            if schema.keys().isdisjoint(keywords) and "$ref" not in schema:
                schema |= keywords
            else:
                schema = {"allOf": [schema, keywords]}
        return schema

    def _variant(self, variant: Field, tag: str | None) -> Schema:
        """An object of a tagged union allows only its own tags. Trying them first only saves time."""
        schema = self._value(variant)
        return (
            {"allOf": [{"properties": {tag: {"enum": [*{*variant.when}]}}}, schema]}
            if variant.when
            else schema
        )

    def _object(self, field: Field) -> Schema:
        # Fields that a contract uses in many places are one object, and so are written once.
        name = f"{id(field.fields)}-{field.strict}"
        if name not in self.definitions:
            self.definitions[name] = self._members(field.fields, field.strict)
        return {"$ref": f"#/definitions/{name}"}

    def _members(self, fields: Mapping[str, Field], strict: bool) -> Schema:
        schema = {"type": "object", "properties": {name: self.field(each) for name, each in fields.items()}}
        if required := [name for name, each in fields.items() if each.required]:
            schema["required"] = required
        return schema | {"additionalProperties": False} if strict else schema


def _keywords(type_name: str, facet: Facet | None) -> Schema:
    """Enough for a value of this type to have the facet."""
    match facet:
        case Matches(pattern) if type_name in TEXTUAL and (spelt := _spelt(pattern)) is not None:
            return {"pattern": spelt}
        case Size(least, most) if type_name in ("string", "array"):
            unit = "Length" if type_name == "string" else "Items"
            return ({f"min{unit}": least} if least else {}) | ({} if most is None else {f"max{unit}": most})
        case Among(values):
            # A number that is no integer may have been rounded to one of them.
            exact = (int,) if type_name == "integer" else (str, bool)
            listed = list({value: None for value in values if type(value) in exact})
            return {"enum": listed} if listed else _NOTHING
        case Bound(limit, lower, exclusive) if type_name in NUMERIC and abs(limit) < _EXACT_IN_A_DOUBLE:
            return _bound(type_name, limit, lower, exclusive)
        case Digits(None, _) if type_name == "integer":
            return {}
    return _NOTHING


def _bound(type_name: str, limit: Any, lower: bool, exclusive: bool) -> Schema:
    """The nearest whole number within it. A float may equal that one, but a decimal may have been rounded."""
    whole = math.ceil(limit) if lower else math.floor(limit)
    beyond = (exclusive and whole == limit) or type_name == "decimal"
    if lower:
        return {"minimum": whole, "exclusiveMinimum": beyond}
    return {"maximum": whole, "exclusiveMaximum": beyond}


@lru_cache(maxsize=256)
def _spelt(pattern: str) -> str | None:
    """Cached, since a large schema has the same format on hundreds of fields."""
    return to_ecma(pattern)
