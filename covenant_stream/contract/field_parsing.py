"""Reads and lints field definitions."""

from itertools import permutations

from covenant_stream.contract.model import BLOCK, WARN, Field, type_of
from covenant_stream.contract.rules import RULES
from covenant_stream.contract.rules.allowed import Allowed
from covenant_stream.contract.rules.base import Rule, TermError
from covenant_stream.contract.sections import Section
from covenant_stream.contract.types import FIELD_TYPES, WHOLE_NUMBER, FieldType

_NOTES = ("description", "semantics", "steward", "unit")
_STRUCTURE = {
    "fields": "object",
    "strict": "object",
    "items": "array",
    "values": "map",
    "one_of": "any",
    "whole_floats": "integer",
}
_OF_THE_WHOLE_FIELD = ("required", "nullable", "unique")
FIELD_KEYS = (
    "type",
    *_OF_THE_WHOLE_FIELD,
    *(rule.key for rule in RULES),
    *_STRUCTURE,
    "on_violation",
    "sensitive",
    "closed",
    "deprecated",
    *_NOTES,
)


def parse_fields(parent: Section, strict: bool, repeated: bool = False) -> dict[str, Field]:
    """`repeated` says that these fields are inside an array or a map."""
    listed = parent.section("fields", None)
    return {name: _parse_field(listed.section(name, FIELD_KEYS), strict, repeated) for name in listed.raw}


def _parse_field(section: Section, parent_strict: bool, repeated: bool) -> Field:
    section.require("type")
    section.refuse_blanks(key for key in FIELD_KEYS if key not in ("type", *_NOTES))
    type_name = section.choice("type", FIELD_TYPES)
    if type_name is None:
        return Field("any")
    for key, fitting in _STRUCTURE.items():
        if key in section and type_name != fitting:
            section.error(key, f"`{key}` is for type {fitting}, not {type_name}")
    whole_floats = section.flag("whole_floats") and type_name == "integer"
    strict = section.flag("strict", parent_strict)
    deprecated = section.raw.get("deprecated")
    description, semantics, steward, unit = map(section.text, _NOTES)
    field = Field(
        type_name,
        required=section.flag("required"),
        nullable=section.flag("nullable"),
        unique=section.flag("unique"),
        rules=_parse_rules(section, WHOLE_NUMBER if whole_floats else FIELD_TYPES[type_name]),
        fields=parse_fields(section, strict, repeated),
        strict=strict and type_name == "object",
        items=_parse_element(section, "items", strict),
        values=_parse_element(section, "values", strict),
        one_of=_parse_variants(section, strict, repeated),
        whole_floats=whole_floats,
        on_violation=section.choice("on_violation", (BLOCK, WARN)),
        sensitive=section.flag("sensitive"),
        closed=section.flag("closed"),
        deprecated=deprecated if isinstance(deprecated, bool) else section.text("deprecated") or False,
        description=description,
        semantics=semantics,
        steward=steward,
        unit=unit,
    )
    _lint(section, field, repeated)
    return field


def _lint(section: Section, field: Field, repeated: bool) -> None:
    if field.unique and repeated:
        section.error("unique", "`unique` cannot be used inside an array or a map; see `unique_items`")
    elif field.unique and field.nullable:
        section.warning("unique", "nulls are exempt from `unique`, so any number of them will pass")
    if field.closed and Allowed.key not in section:
        section.error("closed", f"`closed` needs an `{Allowed.key}` list")
    if field.strict and not field.fields and "strict" not in section:
        section.warning(
            None, "this object inherits `strict` and has no fields, so only {} passes; try type map"
        )


def _parse_rules(section: Section, kind: FieldType) -> tuple[Rule, ...]:
    rules = []
    for rule in RULES:
        term = section.raw.get(rule.key)
        if term is None or rule.is_off(term):
            continue
        if kind.name not in rule.types:
            fitting = ", ".join(name for name in FIELD_TYPES if name in rule.types)
            section.error(rule.key, f"`{rule.key}` does not fit type {kind.name}; it is for: {fitting}")
            continue
        try:
            rules.append(rule(term, kind, section.raw))
        except TermError as error:
            section.error(rule.key, str(error))
    for first, second in permutations(rules, 2):
        if conflict := first.conflict(second):
            section.error(first.key, conflict)
    return tuple(rules)


def _parse_element(parent: Section, key: str, strict: bool) -> Field | None:
    if key not in parent:
        return None
    return _parse_field(parent.section(key, FIELD_KEYS), strict, repeated=True)


def _parse_variants(parent: Section, strict: bool, repeated: bool) -> tuple[Field, ...]:
    variants = []
    taken: set[type] = set()
    if parent.raw.get("one_of") == []:
        parent.error("one_of", "is empty, so no value could pass")
    for section in parent.sections("one_of", FIELD_KEYS):
        variant = _parse_field(section, strict, repeated)
        classes = set(type_of(variant).classes)
        if section.raw.get("type") == "any" or classes & taken:
            section.error("type", "each entry of `one_of` must take a different kind of JSON value")
        for key in _OF_THE_WHOLE_FIELD:
            if key in section:
                section.error(key, f"`{key}` belongs on the field itself, not in `one_of`")
        if any(below.unique for child in variant.fields.values() for _, below in child.walk()):
            section.error(None, "`unique` cannot be used inside `one_of`")
        taken |= classes
        variants.append(variant)
    return tuple(variants)
