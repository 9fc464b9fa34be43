"""Value rules as the keywords that JSON Schema and ODCS share."""

from decimal import Decimal
from typing import Any

import orjson

from covenant_stream.contract import format_grammars as grammar
from covenant_stream.contract.dialects.keywords import BOUNDS, COUNTS, LENGTHS
from covenant_stream.contract.model import Field, type_of
from covenant_stream.contract.pattern_spelling import to_ecma
from covenant_stream.contract.values import to_decimal
from covenant_stream.exports.parts import Part

_STANDARD_FORMATS = {
    "rfc3339_timestamp": "date-time",
    "rfc3339_time": "time",
    "rfc3986_uri": "uri",
    "rfc3986_uri_reference": "uri-reference",
} | {name: name for name in ("ipv4", "ipv6", "duration")}
_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_FORMAT_PATTERNS = {
    "email": rf"[^@{_SPACE}]+@[^@.{_SPACE}]+\.[^@{_SPACE}]*[^@.{_SPACE}]",
    "uri": rf"[A-Za-z][A-Za-z0-9+.\-]*:[^{_SPACE}]+",
    "hostname": grammar.HOSTNAME,
    "rfc5321_email": grammar.MAILBOX,
}
"""Validators refuse some of these values under the standard format of the same name."""
_COMPARED_BY_MEANING = ("decimal", "timestamp", "time", "uuid")


def whole_match(pattern: str) -> str:
    respelt = to_ecma(f"^{pattern}$")
    assert respelt is not None
    return respelt


def written(value: Any) -> Any:
    """A number loses its exponent, since YAML 1.1 reads `1e-7` as text."""
    return orjson.Fragment(f"{to_decimal(value):f}") if type(value) in (float, Decimal) else value


def text_keywords(part: Part[Field]) -> tuple[dict[str, Any], list[str]]:
    """The keywords, and apart from them the patterns, of which the field's own comes first."""
    keywords, patterns = _sizes(part, LENGTHS), []
    if part.blocks("pattern"):
        if (respelt := to_ecma(part.take("pattern").term)) is None:
            part.leave("pattern", "other engines lack some of its syntax, or read it differently")
        else:
            patterns.append(respelt)
    if part.holder.type == "uuid":
        keywords["format"] = "uuid"
    name = part.terms["format"].term if part.blocks("format") else None
    if name in _STANDARD_FORMATS:
        keywords["format"] = _STANDARD_FORMATS[part.take("format").term]
    elif name in _FORMAT_PATTERNS:
        patterns.append(whole_match(_FORMAT_PATTERNS[part.take("format").term]))
    if name == "hostname":
        part.leave("format", "its pattern checks neither the whole length nor `xn--` labels")
    return keywords, patterns


def number_keywords(part: Part[Field]) -> dict[str, Any]:
    keywords = {keyword: written(part.take(key).limit) for keyword, key in BOUNDS.items() if part.blocks(key)}
    if part.blocks("multiple_of"):
        step = part.take("multiple_of").term
        if Decimal(float(step)) == step:
            keywords["multipleOf"] = written(step)
        else:
            part.leave("multiple_of", "many validators divide doubles, and find 19.99 no multiple of 0.01")
    return keywords


def array_keywords(part: Part[Field]) -> dict[str, Any]:
    keywords = _sizes(part, COUNTS)
    if part.blocks("unique_items"):
        keywords["uniqueItems"] = part.take("unique_items").term
        items = part.holder.items
        if items and any(each.type in _COMPARED_BY_MEANING for each in items.one_of or [items]):
            part.leave("unique_items", "two spellings of one value may count as different items")
    return keywords


def allowed_values(part: Part[Field]) -> list[Any]:
    values = part.take("allowed").term
    read = type_of(part.holder).read
    return [written(read(value) if part.holder.type == "float" else value) for value in values]


def _sizes(part: Part[Field], rules: dict[str, str]) -> dict[str, Any]:
    return {keyword: part.take(key).term for keyword, key in rules.items() if part.blocks(key)}
