"""JSON Schema, drafts 4 to 2020-12, as a contract with one model."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import semver

from covenant_stream.contract.dialects import keywords
from covenant_stream.contract.dialects.schema_references import References, Subschema, TooLargeError
from covenant_stream.contract.dialects.schema_types import Demand, Demands, Sorter
from covenant_stream.contract.dialects.translation import Terms, Translation, padded_version
from covenant_stream.contract.sections import Section
from covenant_stream.contract.types import FIELD_TYPES, WHOLE_NUMBER
from covenant_stream.contract.wording import as_json, quoted

MODEL = "record"

_OF_ANY_TYPE = ("$dynamicRef", "$recursiveRef", "if", "then", "else")
_UNSUPPORTED = {
    "array": ("prefixItems", "contains", "unevaluatedItems"),
    "object": (
        "patternProperties",
        "propertyNames",
        "minProperties",
        "maxProperties",
        "dependencies",
        "dependentRequired",
        "dependentSchemas",
        "unevaluatedProperties",
    ),
}
_UNCONSTRAINED = [{"type": name} for name in ("string", "float", "boolean", "object", "array")]
_ANYTHING = {"type": "any", "nullable": True}
_NOTES = ("description", "deprecated")
_CEL_NAME = re.compile(
    r"(?!(?:true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace"
    r"|return|var|void|while)\Z)[A-Za-z_][A-Za-z0-9_]*"
)

Keys = tuple[str, ...] | None
"""The keys that lead from the record to a value; None inside an array or a map."""


def translate(translation: Translation) -> None:
    top = translation.top
    if re.search("draft-0[0-3]", top.text("$schema") or ""):
        top.malformed("$schema", "JSON Schema is read from draft 4 on")
        return
    _identify(translation)
    with suppress(TooLargeError):
        model = _Translator(translation).model()
        translation.document.put("models", Terms(top, **{MODEL: model}), top)


def _identify(translation: Translation) -> None:
    top, document = translation.top, translation.document
    uri, title = (
        next((top.raw[key].strip() for key in keys if isinstance(top.raw.get(key), str)), "")
        for keys in (("$id", "id"), ("title",))
    )
    name = re.sub(r"(\.schema)?\.(json|ya?ml)#?$|#$", "", uri)
    stem, _, last = name.rpartition("/")
    versions = [padded_version(str(top.raw.get("version"))), padded_version(last)]
    if semver.Version.is_valid((versions[1] or "")[:256]):
        name = stem
    version = next((text for text in versions if text and semver.Version.is_valid(text[:256])), "0.0.0")
    name = name.split("://")[-1].strip("/") or title or PurePath(translation.source).name.partition(".")[0]
    document.put("id", name or MODEL, top, "$id")
    document.put("version", version, top)
    document.put("name", title or None, top, "title")
    document.describe(top, "owner", "escalation", "description")


def _without_notes(terms: Any) -> Any:
    """A field, or a list of variants, as far as it bears on verdicts."""
    if isinstance(terms, list):
        return list(map(_without_notes, terms))
    plain = {key: term for key, term in terms.items() if key not in _NOTES}
    plain |= {key: _without_notes(plain[key]) for key in ("items", "values", "one_of") if key in plain}
    if "fields" in plain:
        plain["fields"] = {name: _without_notes(field) for name, field in plain["fields"].items()}
    return plain


def _asks_nothing(key: str, schema: Subschema) -> bool:
    term = schema.raw[key]
    if key in ("then", "else") and "if" not in schema.raw:
        return True
    if key == "if":
        return "then" not in schema.raw and "else" not in schema.raw
    if key == "minProperties":
        return bool(term == 0)
    return key != "contains" and (term is True or term in ({}, []))


class _Translator:
    def __init__(self, translation: Translation) -> None:
        self._translation = translation
        self._references = References(translation)
        translation.spell = self._references.spell
        self._sorter = Sorter(translation, self._references)
        self._checks: list[Terms] = []

    def model(self) -> Terms:
        top = self._translation.top
        demand = self._sorter.demands([self._references.root]).get("object")
        model = self._variant("object", demand, ()) if demand else Terms(top)
        if not model.get("fields"):
            top.error(None, "the schema must describe an object with `properties`, as a record is one")
        model.pop("type", None)
        model.put("checks", self._checks or None, top)
        return model

    def _field(self, demands: Demands, section: Section, keys: Keys) -> Terms:
        variants = [
            self._variant(json_type, demand, keys)
            for json_type, demand in demands.items()
            if json_type != "null"
        ]
        field = variants[0] if len(variants) == 1 else Terms(section, type="any")
        if "null" in demands:
            self._note_unsupported("null", demands["null"])
        if not variants:
            taken = "only null" if demands else "no value at all"
            self._translation.cannot_enforce(section, None, f"a field cannot be made to take {taken}")
        elif len(variants) > 1 and variants != _UNCONSTRAINED:
            field.put("one_of", variants, section)
        field.put("nullable", "null" in demands or not variants or None, section, "type")
        shared = [schema for demand in demands.values() for schema in demand.schemas]
        for described in (section, *(schema.section for schema in shared)):
            field.describe(described, "description")
            field.put("deprecated", described.raw.get("deprecated") is True or None, described)
        return field

    def _note_unsupported(self, json_type: str, demand: Demand) -> None:
        for schema in demand.schemas:
            for key in (*_OF_ANY_TYPE, *_UNSUPPORTED.get(json_type, ())):
                if key in schema.raw and not _asks_nothing(key, schema):
                    self._translation.cannot_enforce(
                        schema.section, key, f"no rule has the meaning of `{key}`"
                    )

    def _variant(self, json_type: str, demand: Demand, keys: Keys) -> Terms:
        sections = [schema.section for schema in demand.schemas] or [self._translation.top]
        number = "integer" if demand.whole else "float"
        field = Terms(sections[0], type=number if json_type == "number" else json_type)
        field.put("whole_floats", demand.whole or None, sections[0], "type")
        self._note_unsupported(json_type, demand)
        for schema in demand.schemas:
            if json_type == "string":
                keywords.add_string_rules(self._translation, field, schema.section)
            elif json_type == "number":
                keywords.add_number_rules(field, schema.section)
            elif json_type == "array":
                keywords.add_array_rules(field, schema.section)
        if json_type == "array":
            self._add_items(field, demand)
        elif json_type == "object":
            self._add_properties(field, demand, sections[0], keys)
        if demand.values is not None:
            self._add_allowed(field, demand, sections)
        return field

    def _add_allowed(self, field: Terms, demand: Demand, sections: list[Section]) -> None:
        listings = ((section, key) for key in ("enum", "const", "oneOf", "anyOf") for section in sections)
        section, key = next((section, key) for section, key in listings if key in section.raw)
        if field["type"] in ("object", "map", "array"):
            self._translation.cannot_enforce(section, key, "arrays and objects cannot be listed as values")
            return
        takes = (WHOLE_NUMBER if demand.whole else FIELD_TYPES[field["type"]]).takes
        field.put("allowed", list(filter(takes, demand.values or ())), section, key)

    def _add_items(self, field: Terms, demand: Demand) -> None:
        schemas = []
        for schema in demand.schemas:
            if isinstance(schema.raw.get("items"), list):
                self._translation.cannot_enforce(schema.section, "items", "items cannot differ by position")
            elif "items" in schema.raw and schema.raw.get("prefixItems"):
                self._translation.cannot_enforce(schema.section, "items", "it starts after `prefixItems`")
            elif "items" in schema.raw:
                schemas.append(self._references.child(schema, "items"))
        if not schemas:
            return
        if not (demands := self._sorter.demands(schemas)):
            field.put("max_items", 0, schemas[0].section)
        elif (items := self._field(demands, schemas[0].section, None)) != _ANYTHING:
            field.put("items", items, schemas[0].section)

    def _applying_to(self, name: str | None, demand: Demand) -> list[Subschema]:
        """The schemas of a property, or with None, of those that have no name here."""
        found = []
        for schema in demand.schemas:
            if name in _properties(schema):
                found.append(self._references.child(schema, "properties", name))
            elif "additionalProperties" not in schema.raw or _asks_nothing("additionalProperties", schema):
                continue
            elif schema.raw.get("patternProperties"):
                reason = "it depends on `patternProperties`"
                self._translation.cannot_enforce(schema.section, "additionalProperties", reason)
            else:
                found.append(self._references.child(schema, "additionalProperties"))
        return found

    def _add_properties(self, field: Terms, demand: Demand, section: Section, keys: Keys) -> None:
        required = {
            name: schema.section
            for schema in demand.schemas
            for name in schema.section.texts("required") or ()
        }
        others = self._applying_to(None, demand)
        of_others = self._sorter.demands(others)
        fields = Terms(section)
        for name in {name: None for schema in demand.schemas for name in _properties(schema)} | required:
            self._references.spend(len(demand.schemas), section)
            schemas = self._applying_to(name, demand)
            demands = self._sorter.demands(schemas)
            if demands or of_others or name in required:
                place = schemas[0].section if schemas else required[name]
                child = self._field(demands, place, None if keys is None else (*keys, name))
                child.put("required", name in required or None, required.get(name, place))
                fields.put(name, child, place)
        field.put("fields", fields or None, section, "properties")
        if not of_others:
            field.put("strict", True, others[0].section)
            _stop_inheritance(field)
        elif others:
            self._add_other_properties(
                field, self._field(of_others, others[0].section, None), others[0], keys
            )

    def _add_other_properties(self, field: Terms, values: Terms, schema: Subschema, keys: Keys) -> None:
        """An object whose undeclared keys have a schema is a map, if the declared ones have the same."""
        wanted, fields = _without_notes(values), field.get("fields", {})
        if wanted == _ANYTHING:
            return
        required = [name for name in fields if fields[name].get("required")]
        alike = all(
            _without_notes(child) | {"required": True} == wanted | {"required": True}
            for child in fields.values()
        )
        if keys == () or not alike or (required and not (keys and "".join((*keys, *required)).isprintable())):
            reason = "declared properties cannot be mixed with a schema for all the others here"
            self._translation.cannot_enforce(schema.section, None, reason)
            return
        field.pop("fields", None)
        field["type"] = "map"
        field.put("values", values, schema.section)
        for name in required:
            label = f"{'.'.join(keys or ())} has {quoted(name)}"
            self._checks.append(Terms(schema.section, name=label, expr=_has_key(keys or (), name)))


def _properties(schema: Subschema) -> Mapping[str, Any]:
    properties = schema.raw.get("properties", {})
    if isinstance(properties, Mapping):
        return properties
    schema.section.malformed("properties", f"expected keys and values, found {quoted(properties)}")
    return {}


def _stop_inheritance(field: Terms) -> None:
    """Our `strict` reaches the objects below, and `additionalProperties` does not."""
    below = [
        *field.get("fields", {}).values(),
        *field.get("one_of", ()),
        field.get("items"),
        field.get("values"),
    ]
    for child in filter(None, below):
        if child["type"] == "object":
            child.setdefault("strict", False)
        else:
            _stop_inheritance(child)


def _has_key(keys: tuple[str, ...], name: str) -> str:
    """CEL that holds unless the keys lead to an object that lacks the name."""
    excuses, value = [], "this"
    for key in keys:
        if _CEL_NAME.fullmatch(key):
            value = f"{value}.{key}"
            excuses.append(f"!has({value})")
        else:
            excuses.append(f"!({as_json(key)} in {value})")
            value = f"{value}[{as_json(key)}]"
        excuses.append(f"type({value}) != map")
    return " || ".join([*excuses, f"{as_json(name)} in {value}"])
