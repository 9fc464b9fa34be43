"""Cuts out the keywords that no rule of ours can say, as a draft 2020-12 schema that stands on its own."""

from collections.abc import Mapping
from typing import Any

from covenant_stream.contract.dialects import keywords
from covenant_stream.contract.dialects.schema_references import Part, References, Subschema, UnreachableError

DYNAMIC_REFERENCES = ("$dynamicRef", "$recursiveRef")
_ONE_SCHEMA = (
    *("not", "if", "then", "else", "items", "contains", "unevaluatedItems"),
    *("propertyNames", "additionalProperties", "unevaluatedProperties"),
)
_LISTED_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_VALUES = (
    *(
        "type",
        "enum",
        "const",
        "multipleOf",
        "pattern",
        "format",
        "uniqueItems",
        "minContains",
        "maxContains",
    ),
    *("required", "dependentRequired", "minProperties", "maxProperties", *keywords.LENGTHS, *keywords.COUNTS),
)
KEYWORDS = (*_ONE_SCHEMA, *_LISTED_SCHEMAS, *_NAMED_SCHEMAS, *_VALUES, *keywords.BOUNDS, "additionalItems")
"""All that bear on a verdict, but for references."""
_BOUND_OF_RULE = {rule: key for key, rule in keywords.BOUNDS.items()}


class DynamicReferenceError(Exception):
    """Its target depends on the way taken through the whole schema, so no part can be cut out."""


def cut_out(part: Part, references: References) -> Any:
    """Descriptions are dropped, as they bear on no verdict. Raises `UnreachableError`."""
    cutter = _Cutter(references)
    schema = cutter.copy(part.schema, part.keys)
    return schema | {"$defs": cutter.definitions} if cutter.definitions else schema


class _Cutter:
    def __init__(self, references: References) -> None:
        self._references = references
        self.definitions: dict[str, Any] = {}
        self._weights: dict[str, int] = {}

    def copy(self, schema: Subschema, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
        raw = schema.raw
        if self._references.is_only_a_reference(schema):
            keys = ("$ref",)
        wanted = [key for key in raw if keys is None or key in keys]
        if any(key in DYNAMIC_REFERENCES for key in wanted):
            raise DynamicReferenceError
        copied = {key: self._term(schema, key) for key in wanted if key in KEYWORDS}
        # The spellings of earlier drafts.
        bounds = {key: copied.pop(key) for key in keywords.BOUNDS if key in copied}
        for key, rule in keywords.bound_keys(schema.section).items() if bounds else ():
            copied[_BOUND_OF_RULE[rule]] = bounds[key]
        further = copied.pop("additionalItems", True)
        if isinstance(copied.get("items"), list):
            positions = copied.pop("items")
            copied |= {"items": further} | ({"prefixItems": positions} if positions else {})
        if "additionalProperties" in copied and isinstance(raw.get("properties"), Mapping):
            copied.setdefault("properties", dict.fromkeys(raw["properties"], True))
        if "$ref" in wanted:
            copied["$ref"] = self._reference(schema)
        return copied

    def _term(self, schema: Subschema, key: str) -> Any:
        term = schema.raw[key]
        if isinstance(term, list) and key in (*_LISTED_SCHEMAS, "items"):
            return [self._child(schema, key, index) for index in range(len(term))]
        if isinstance(term, Mapping) and key in _NAMED_SCHEMAS:
            return {
                name: entry if isinstance(entry, list) else self._child(schema, key, name)
                for name, entry in term.items()
            }
        return self._child(schema, key) if key in (*_ONE_SCHEMA, "additionalItems") else term

    def _child(self, schema: Subschema, key: str, entry: str | int | None = None) -> Any:
        term = schema.raw[key] if entry is None else schema.raw[key][entry]
        return self.copy(self._references.child(schema, key, entry)) if isinstance(term, Mapping) else term

    def _reference(self, schema: Subschema) -> str:
        references = self._references
        if references.is_to_a_meta_schema(schema):
            return str(schema.raw["$ref"])
        target = references.target_of(schema)
        if target is None:
            raise UnreachableError("its `$ref` leads nowhere")
        name = references.name_of(target)
        if name in self.definitions:
            # The validator follows it anew, so a doubling chain of references would never end there either.
            references.spend(self._weights.get(name, 0), schema.section)
        else:
            before, self.definitions[name] = references.weight, True
            self.definitions[name] = self.copy(references.open(target, schema))
            self._weights[name] = references.weight - before
        return f"#/$defs/{name}"
