"""The value keywords of JSON Schema, which ODCS uses too, as our rules."""

from decimal import MAX_PREC, Context, Decimal
from math import gcd, lcm
from typing import Any

from covenant_stream.contract.dialects.ecma_patterns import to_re2
from covenant_stream.contract.dialects.translation import Terms, Translation
from covenant_stream.contract.rules.base import TermError, number_term
from covenant_stream.contract.sections import Section
from covenant_stream.contract.values import is_whole
from covenant_stream.contract.wording import quoted

LENGTHS = {"minLength": "min_length", "maxLength": "max_length"}
COUNTS = {"minItems": "min_items", "maxItems": "max_items"}
BOUNDS = {
    "minimum": "min",
    "maximum": "max",
    "exclusiveMinimum": "exclusive_min",
    "exclusiveMaximum": "exclusive_max",
}
_LARGEST_EXPONENT = 308
_FORMAT_TYPES = ("date", "uuid")
_FORMATS = {
    "date-time": "rfc3339_timestamp",
    "time": "rfc3339_time",
    "email": "rfc5321_email",
    "uri": "rfc3986_uri",
    "uri-reference": "rfc3986_uri_reference",
} | {name: name for name in ("ipv4", "ipv6", "hostname", "duration")}
_OTHER_STANDARD_FORMATS = (
    "idn-email",
    "idn-hostname",
    "iri",
    "iri-reference",
    "uri-template",
    "json-pointer",
    "relative-json-pointer",
    "regex",
)


def number(section: Section, key: str) -> Any:
    """The key's value if it is a number that can be compared. Anything else is noted."""
    if key not in section.raw:
        return None
    try:
        number_term(section.raw[key])
    except TermError as error:
        section.error(key, str(error))
        return None
    return section.raw[key]


def tighten(field: Terms, rule: str, limit: Any, section: Section, key: str) -> None:
    """Set a lower or upper limit, unless the field has a tighter one."""
    if limit is not None and (rule not in field or (limit > field[rule]) == ("min" in rule)):
        field.put(rule, limit, section, key)


def bound_keys(section: Section) -> dict[str, str]:
    """Each bound's rule. In draft 4 and ODCS 3.0, `exclusiveMinimum: true` qualifies `minimum`."""
    rules = dict(BOUNDS)
    for key, qualifier in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(section.raw.get(qualifier), bool):
            exclusive = rules.pop(qualifier)
            rules[key] = exclusive if section.raw[qualifier] else rules[key]
    return {key: rule for key, rule in rules.items() if key in section.raw}


def add_number_rules(field: Terms, section: Section) -> None:
    for key, rule in bound_keys(section).items():
        tighten(field, rule, number(section, key), section, key)
    step = number(section, "multipleOf")
    if step is not None and step <= 0:
        section.error("multipleOf", f"must be above 0, not {step}")
    elif step is not None:
        combined = _common_multiple(field.get("multiple_of", step), step)
        if Decimal(combined).adjusted() > _LARGEST_EXPONENT:
            section.error(
                "multipleOf", "no number is a multiple of this and of the field's other `multipleOf`"
            )
        else:
            field.put("multiple_of", combined, section, "multipleOf")


def _common_multiple(first: int | Decimal, second: int | Decimal) -> int | Decimal:
    if first == second:
        return first
    (top, bottom), (other_top, other_bottom) = first.as_integer_ratio(), second.as_integer_ratio()
    shift = gcd(bottom, other_bottom).bit_length()
    digits = lcm(top, other_top) * 10**shift // gcd(bottom, other_bottom)
    return Decimal(f"{digits}e-{shift}").normalize(Context(prec=MAX_PREC))


def add_sizes(field: Terms, section: Section, rules: dict[str, str]) -> None:
    for key, rule in rules.items():
        size = number(section, key)
        tighten(field, rule, int(size) if size is not None and is_whole(size) else size, section, key)


def add_array_rules(field: Terms, section: Section) -> None:
    add_sizes(field, section, COUNTS)
    field.put("unique_items", section.flag("uniqueItems") or None, section, "uniqueItems")


def add_string_rules(translation: Translation, field: Terms, section: Section) -> None:
    add_sizes(field, section, LENGTHS)
    add_pattern(translation, field, section)
    name = section.text("format")
    if name in _OTHER_STANDARD_FORMATS:
        translation.cannot_enforce(section, "format", f"there is no check for the format {quoted(name)}")
    elif name in _FORMATS or name in _FORMAT_TYPES:
        if field.get("format", field["type"]) not in ("string", _FORMATS.get(name, name)):
            translation.cannot_enforce(section, "format", "the field has another format already")
        else:
            field.put("format" if name in _FORMATS else "type", _FORMATS.get(name, name), section, "format")


def add_pattern(translation: Translation, field: Terms, section: Section) -> None:
    written = section.text("pattern")
    if written is None:
        return
    try:
        pattern = to_re2(written)
    except ValueError as error:
        translation.cannot_enforce(section, "pattern", str(error))
        return
    if field.get("pattern", pattern) == pattern:
        field.put("pattern", pattern, section)
    else:
        translation.cannot_enforce(section, "pattern", "the field has another pattern already")
