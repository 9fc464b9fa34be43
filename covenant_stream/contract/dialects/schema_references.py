"""Opens the subschemas of a JSON Schema and follows its `$ref`s, within the file and within limits."""

import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from covenant_stream.contract.dialects.translation import Translation, origin
from covenant_stream.contract.documents import line_of
from covenant_stream.contract.model import join_path
from covenant_stream.contract.sections import Section
from covenant_stream.contract.wording import as_json, quoted

MAX_WEIGHT = 200_000
"""A keyword, a listed value or 100 characters weighs 1, each time that it is used."""
MAX_NESTING = 64

_HOLDS_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_HOLDS_VALUES = ("enum", "const", "default", "examples")
# A scheme that `urljoin` resolves against. Nothing is ever opened.
_FILE = "file:///"


class TooLargeError(Exception):
    """Ends the translation. The reason is among the findings."""


class Subschema(NamedTuple):
    section: Section
    """`true` is held as {}, and `false` as {not: {}}."""
    within: tuple[str, ...]
    """The paths of the schemas that led here, and its own."""

    @property
    def raw(self) -> Mapping[str, Any]:
        return self.section.raw


class _Target(NamedTuple):
    raw: Any
    path: str
    line: int | None


class References:
    """Resolves one document's `$ref`s, and stops the translation if they expand too far."""

    def __init__(self, translation: Translation) -> None:
        top = translation.top
        self._translation = translation
        dialect = top.text("$schema") or ""
        self._id_key = "id" if "draft-04" in dialect else "$id"
        self._ref_stands_alone = bool(re.search("draft-0[467]", dialect))
        self._weight = 0
        self._bases: dict[int, str] = {}
        self._targets = {_FILE: _Target(top.raw, "", top.line)}
        self._index(self._targets[_FILE], _FILE)
        self.root = Subschema(top, ("",))

    def _index(self, node: _Target, base: str, by_name: bool = False) -> None:
        raw = node.raw
        if isinstance(raw, Mapping) and not by_name:
            name = raw.get(self._id_key)
            if isinstance(name, str) and not (self._ref_stands_alone and "$ref" in raw and node.path):
                base, anchor = _resolved(base, name)
                self._targets.setdefault(f"{base}#{anchor}" if anchor else base, node)
            if isinstance(raw.get("$anchor"), str):
                self._targets.setdefault(f"{base}#{raw['$anchor']}", node)
            self._bases[id(raw)] = base
        for key in raw if isinstance(raw, Mapping) else range(len(raw)):
            if isinstance(raw[key], Mapping | list) and (by_name or key not in _HOLDS_VALUES):
                self._index(_step(node, key), base, not by_name and key in _HOLDS_SCHEMAS_BY_NAME)

    def spend(self, weight: int, section: Section) -> None:
        self._weight += weight
        if self._weight > MAX_WEIGHT:
            section.malformed(
                None, f"with each `$ref` expanded, the schema is over the limit of {MAX_WEIGHT} terms"
            )
            raise TooLargeError

    def _open(self, target: _Target, parent: Subschema) -> Subschema:
        raw = {} if target.raw is True else {"not": {}} if target.raw is False else target.raw
        section = Section(raw, None, parent.section.findings, target.path, target.line)
        if len(parent.within) >= MAX_NESTING:
            section.malformed(None, f"with each `$ref` expanded, nested deeper than {MAX_NESTING} levels")
            raise TooLargeError
        self.spend(1 + sum(map(_weight, section.raw.values())), section)
        return Subschema(section, (*parent.within, target.path))

    def child(self, parent: Subschema, key: str, entry: str | int | None = None) -> Subschema:
        """The subschema under a keyword, or under one entry of it."""
        target = _Target(parent.raw[key], *origin(parent.section, key))
        return self._open(target if entry is None else _step(target, entry), parent)

    def children(self, parent: Subschema, key: str) -> list[Subschema]:
        return [self.child(parent, key, index) for index in range(len(parent.section.entries(key)))]

    def flattened(self, schemas: Iterable[Subschema]) -> Iterator[Subschema]:
        """The schemas, with all that `$ref` and `allOf` apply to the same value."""
        for schema in schemas:
            if not ("$ref" in schema.raw and self._ref_stands_alone):
                yield schema
                yield from self.flattened(self.children(schema, "allOf"))
            if "$ref" in schema.raw and (target := self._follow(schema)):
                yield from self.flattened([self._open(target, schema)])

    def spell(self, section: Section, term: Any) -> str:
        """A term as JSON, with a digest of all that its `$ref`s lead to, so that a diff sees those change."""
        reached: dict[str, Any] = {}
        pending = [term]
        while pending:
            value = pending.pop()
            inside = (
                value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
            )
            pending += [inner for inner in inside if isinstance(inner, Mapping | list)]
            self.spend(1 + _weight(value) // 10, section)
            if isinstance(value, Mapping) and isinstance(value.get("$ref"), str):
                target = self._target(*self._address(value))
                if target and target.path not in reached:
                    reached[target.path] = target.raw
                    pending.append(target.raw)
        digest = (
            f" with its references at {sha256(as_json(reached).encode()).hexdigest()[:16]}" if reached else ""
        )
        return as_json(term) + digest

    def _address(self, raw: Mapping[str, Any]) -> tuple[str, str]:
        return _resolved(self._bases.get(id(raw), _FILE), str(raw["$ref"]))

    def _target(self, document: str, fragment: str) -> _Target | None:
        if document in self._targets and fragment[:1] in ("", "/"):
            return _pointed_at(self._targets[document], fragment)
        return self._targets.get(f"{document}#{fragment}")

    def _follow(self, schema: Subschema) -> _Target | None:
        section = schema.section
        section.require("$ref")
        reference = section.text("$ref")
        document, fragment = self._address(schema.raw)
        if document not in self._targets:
            self._translation.cannot_enforce(
                section, "$ref", "it is outside this file, and nothing is fetched"
            )
            return None
        target = self._target(document, fragment)
        if target is None:
            section.error("$ref", f"there is nothing at {quoted(reference)}")
        elif target.path in schema.within:
            self._translation.cannot_enforce(
                section, "$ref", "it leads back to itself, and fields cannot recur"
            )
            return None
        return target


def _weight(value: Any) -> int:
    if isinstance(value, list | Mapping):
        return 1 + len(value) + sum(len(entry) for entry in value if isinstance(entry, str)) // 100
    return 1 + (len(value) // 100 if isinstance(value, str) else 0)


def _resolved(base: str, reference: str) -> tuple[str, str]:
    try:
        document, fragment = urldefrag(reference)
        return urljoin(base, document) if document else base, unquote(fragment)
    except ValueError:
        return reference, ""


def _step(node: _Target, key: str | int) -> _Target:
    path = join_path(node.path, key) if isinstance(key, str) else f"{node.path}[{key}]"
    return _Target(node.raw[key], path, line_of(node.raw, key) or node.line)


def _pointed_at(node: _Target, pointer: str) -> _Target | None:
    for escaped in pointer.split("/")[1:]:
        key = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(node.raw, Mapping) and key in node.raw:
            node = _step(node, key)
        elif isinstance(node.raw, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(node.raw):
            node = _step(node, int(key))
        else:
            return None
    return node
