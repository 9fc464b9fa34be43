"""What tells a sample's event types apart: as the user names it, or as the sample suggests."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from covenant_stream.contract.wording import VALUE_LIMIT
from covenant_stream.engine.rows import values_at

MOST_TYPES = 200
RECORDS_WATCHED = 2000
_KEYS_WATCHED = 200
_ENOUGH_OF_A_TYPE = 5
_TELLING_NAME = re.compile(r"type|kind|event|action|schema", re.IGNORECASE)


class Selector(NamedTuple):
    by: str
    """`field`, `header` or `schema_name`."""
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "Selector":
        by, colon, name = text.partition(":")
        if colon and by in ("field", "header"):
            return cls(by, name)
        return SCHEMA_NAME if text == "schema_name" else cls("field", text)

    def __str__(self) -> str:
        if self.by == "schema_name":
            return self.by
        return self.name if self.parse(self.name) == self else f"{self.by}:{self.name}"

    def as_term(self) -> dict[str, Any]:
        return {self.by: self.name or True}

    def value_in(self, record: Mapping[str, Any], labels: "Labels") -> Any:
        if self.by != "field":
            return labels.get(self)
        return record[self.name] if self.name in record else values_at([record], self.name.split("."))[0]


SCHEMA_NAME = Selector("schema_name")
Labels = Mapping[Selector, Any]
"""What a Kafka record says of itself outside its value: its headers, and the name of its schema."""


class SelectorSearch:
    """Looks for a text whose few values each go with a set of keys of their own."""

    def __init__(self) -> None:
        self.watched = 0
        self._shapes: dict[Selector, dict[str, list[frozenset[str]]]] = defaultdict(lambda: defaultdict(list))
        self._candidates: set[Selector] | None = None

    def watch(self, record: Mapping[str, Any], labels: Labels) -> None:
        self.watched += 1
        if len(record) > _KEYS_WATCHED:
            return
        texts = {
            selector: value
            for selector, value in (*labels.items(), *((Selector("field", k), v) for k, v in record.items()))
            if type(value) is str and len(value) <= VALUE_LIMIT
        }
        self._candidates = set(texts) if self._candidates is None else self._candidates.intersection(texts)
        shape = frozenset(_keys_of(record))
        for selector in self._candidates:
            self._shapes[selector][texts[selector]].append(shape)

    def best(self) -> Selector | None:
        scores = {each: _keys_explained(self._shapes[each].values()) for each in self._candidates or ()}
        return max(
            sorted(each for each, score in scores.items() if score),
            key=lambda each: (bool(_TELLING_NAME.search(str(each))), scores[each]),
            default=None,
        )


def _keys_of(record: Mapping[str, Any]) -> Iterable[str]:
    """One level down too, as an envelope keeps what differs in its payload."""
    for key, value in record.items():
        if value is not None:
            yield key
        if type(value) is dict and len(value) <= _KEYS_WATCHED:
            yield from (f"{key}.{inner}" for inner, held in value.items() if held is not None)


def _keys_explained(groups: Iterable[list[frozenset[str]]]) -> int:
    """How many keys are in every record of some groups, and in no record of the others."""
    groups = list(groups)
    common = [shapes for shapes in groups if len(shapes) >= _ENOUGH_OF_A_TYPE]
    if len(groups) > MOST_TYPES or sum(map(len, common)) < 0.9 * sum(map(len, groups)):
        return 0
    always = Counter(key for shapes in common for key in frozenset.intersection(*shapes))
    ever = Counter(key for shapes in common for key in frozenset().union(*shapes))
    return sum(count == ever[key] < len(common) for key, count in always.items())
