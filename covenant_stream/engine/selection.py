"""The select stage: which model judges each row, by a field, a header or the name of its schema."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from covenant_stream.contract.model import BLOCK, HEADERS, PASS, UNKNOWN_MODEL, Contract, Field, Model
from covenant_stream.contract.wording import as_json, shortened
from covenant_stream.engine.batch import picked
from covenant_stream.engine.fast.projection import Glance
from covenant_stream.engine.judgement import Part
from covenant_stream.engine.key_and_headers import text_of
from covenant_stream.engine.payload_rows import JsonRows
from covenant_stream.engine.places import Place
from covenant_stream.engine.rows import Rows, values_at
from covenant_stream.engine.verdict import Scope, Violation
from covenant_stream.errors import CovenantError

_RULE = "unknown_model"

Sorted = tuple[dict[str, list[int]], dict[int, Any], list[int]]
"""The rows of each model; those of none, with their selectors; and the tombstones that name none."""


class Selection:
    def __init__(self, contract: Contract, fast_path: bool) -> None:
        assert contract.select is not None
        self._by, self._name = contract.select
        self._scope, self._policy = Scope(contract, Model(UNKNOWN_MODEL, {})), contract.policy
        models = list(contract.models.values())
        # 1 and true are equal in Python, so each goes with its class. A header has only text.
        self._models = {
            (str, value if type(value) is str else as_json(value))
            if self._by == "header"
            else (type(value), value): model.name
            for model in models
            for value in model.selected_by
        }
        declared = [
            steps for model in models if self._by == "field" and (steps := model.root.locate(self._name))
        ]
        self._keys = [name for name, _ in declared[0]] if declared else self._name.split(".")
        self.root = Field("object", fields=dict(declared[0][:1]) if declared else {})
        self._glance = Glance.at_tag(self._keys) if fast_path and self._by == "field" else None
        self.reading = Model(UNKNOWN_MODEL, self.root.fields) if self.root.fields else None
        """By which a decoder reads the selector: Protobuf has two names for a field, and two for an enum."""
        label = {"field": self._name, "header": f"{HEADERS}.{self._name}"}.get(self._by, "<schema>")
        self._record = Place(self._policy.on_violation == BLOCK, any(model.sensitive for model in models))
        sensitive = any(
            label == each or label.startswith(f"{each}.") for model in models for each in model.sensitive
        )
        place = replace(
            self._record, label=label, sensitive=sensitive, blocks=self._policy.for_unknown_model == BLOCK
        )
        known = shortened(", ".join(str(value) for model in models for value in model.selected_by))
        self._report_unlisted = place.about_value(_RULE, f"selects no model; these do: {known}")
        self._report_missing = place.about_field(
            _RULE, "field", "is missing or null, so no model is selected"
        )

    def sort_at_a_glance(self, rows: Rows) -> Sorted | None:
        """As `sort`, without parsing the rows. It may give a model a row that turns out to be unreadable."""
        if not (self._glance and isinstance(rows, JsonRows)):
            return None
        tags = values_at(self._glance.read(rows.batch.payloads), self._keys)
        by_tag: defaultdict[Any, list[int]] = defaultdict(list)
        # Text is its own key, which is quicker. It is the only class that cannot equal another.
        for index, tag in enumerate(tags):
            by_tag[tag if type(tag) is str else (type(tag), tag)].append(index)
        by_model: dict[str, list[int]] = {}
        doubtful: list[int] = []
        for key, indexes in by_tag.items():
            tag = tags[indexes[0]]
            name = self._models.get((type(tag), tag))
            if name is None or (type(key) is not str and abs(tag) >= 2**63):
                doubtful += indexes
            else:
                by_model[name] = sorted(by_model[name] + indexes) if name in by_model else indexes
        if not doubtful:
            return by_model, {}, []
        doubtful.sort()
        named, unknown, tombstones = self.sort(rows.subset(doubtful, self.root))
        for name, indexes in named.items():
            by_model[name] = sorted(by_model.get(name, []) + picked(doubtful, indexes))
        return by_model, {doubtful[at]: tag for at, tag in unknown.items()}, picked(doubtful, tombstones)

    def sort(self, rows: Rows) -> Sorted:
        by_model: dict[str, list[int]] = {}
        unknown, tombstones = {}, []
        for index, value in enumerate(self._selectors(rows)):
            name = self._models.get((type(value), value)) if type(value) in (str, int, bool) else None
            if name is None and self._by == "schema_name" and value:
                name = self._models.get((str, value.rpartition(".")[2]))
            if name is not None:
                by_model.setdefault(name, []).append(index)
            elif value is None and rows.is_tombstone(index):
                tombstones.append(index)
            else:
                unknown[index] = value
        return by_model, unknown, tombstones

    def refuse(self, rows: Rows, selectors: list[Any], indexes: Sequence[int]) -> Part:
        """Judges the rows that selected no model."""
        violations = {}
        records = dict(rows.read(range(rows.count)))
        for index, selector in enumerate(selectors):
            found: list[Violation] = []
            if self._by != "header" and type(records.get(index, {})) is not dict:
                self._record.about_record()(found, records[index], None)
            elif self._policy.for_unknown_model != PASS and index not in rows.decoded.unjudged:
                (self._report_missing if selector is None else self._report_unlisted)(found, selector, None)
            if found:
                violations[index] = found
        return Part(self._scope, rows, indexes, violations)

    def _selectors(self, rows: Rows) -> Sequence[Any]:
        if self._by == "field":
            # A deleted row is not judged, but its model says which keys it frees.
            return values_at(rows.decoded.records or rows.project(self._keys[:1]), self._keys)
        if self._by == "header" and rows.headers is not None:
            return [text_of(dict(headers).get(self._name)) if headers else None for headers in rows.headers]
        if self._by == "schema_name" and rows.decoded.schema_names is not None:
            return rows.decoded.schema_names
        if rows.count and not rows.is_readable:
            return [None] * rows.count
        raise cannot_select(self._scope.contract)


def cannot_select(contract: Contract) -> CovenantError:
    assert contract.select is not None
    needs = "has no headers" if contract.select.by == "header" else "is not read with --schema-registry"
    by = f"the header {contract.select.name}" if contract.select.by == "header" else "the name of its schema"
    return CovenantError(
        f"contract {contract.id} selects a record's model by {by}, and this input {needs}: "
        "choose one with --model"
    )
