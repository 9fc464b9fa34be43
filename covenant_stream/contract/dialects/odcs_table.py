"""One object of an ODCS `schema`, on its way to being a model."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from covenant_stream.contract.dialects.translation import Terms, Translation
from covenant_stream.contract.sections import Section
from covenant_stream.contract.types import SCALAR
from covenant_stream.contract.wording import as_json

_VARIABLE = re.compile(r"\$\{[A-Za-z_]")


def holds_variable(term: Any) -> bool:
    return bool(_VARIABLE.search(as_json(term)))


class Column(NamedTuple):
    field: Terms
    path: str | None
    """None inside an array or a map."""


class OdcsTable:
    def __init__(self, translation: Translation, section: Section) -> None:
        self.translation = translation
        self.section = section
        self.name = section.text("name") or ""
        self.model = Terms(section)
        self.columns: dict[str, Column] = {}
        """By the dotted path of logical names, and by that of physical ones."""
        self.primary_key: list[Column] = []
        self.lenient: list[Callable[[], None]] = []
        """Each adds a rule that tolerates faults. They come last, so that none weakens a rule that blocks."""

    def refuses_variable(self, section: Section, key: str | None) -> bool:
        found = holds_variable(section.raw if key is None else section.raw.get(key))
        if found:
            self.translation.cannot_enforce(section, key, "variables are not expanded")
        return found

    def add_key(self, columns: list[Column], section: Section) -> None:
        """No two records may have the same values in these columns."""
        paths = list(dict.fromkeys(column.path for column in columns))
        if len(paths) == 1:
            columns[0].field["unique"] = True
        elif paths and set(paths) not in map(set, self.model.get("unique_together", ())):
            self.model.append("unique_together", paths, section)

    def allow_only(self, field: Terms, values: list[Any], section: Section, key: str) -> None:
        """Give the field an `allowed` rule. Null is dropped from it, since `required` decides on nulls."""
        if field["type"] not in SCALAR:
            self.translation.cannot_enforce(
                section, key, "values can be listed only for a scalar `logicalType`"
            )
        elif not self.refuses_variable(section, key):
            earlier = set(map(as_json, field.get("allowed", values)))
            kept = [value for value in values if value is not None and as_json(value) in earlier]
            field.put("allowed", kept, section, key)
