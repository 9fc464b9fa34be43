"""Judges what a Kafka record has beside its value: its key, its headers, and having no value at all."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from covenant_stream.contract.model import BLOCK, HEADERS, KEY, Field, Model, Steps, type_of
from covenant_stream.contract.wording import as_json
from covenant_stream.engine.compiler import compile_fields
from covenant_stream.engine.judgement import Part
from covenant_stream.engine.natives import Opaque
from covenant_stream.engine.places import Place
from covenant_stream.engine.rows import Values, values_at
from covenant_stream.engine.text_values import text_reader
from covenant_stream.engine.verdict import Violation


def text_of(data: Any) -> Any:
    """Bytes as text. Anything else, such as a key that a decoder has read, stays as it is."""
    try:
        return data.decode() if type(data) is bytes else data
    except UnicodeDecodeError:
        return Opaque(f"<{len(data)} bytes that are not UTF-8>")


def _for_checks(data: Any) -> Any:
    """Only checks see what is not declared, and CEL has a type for bytes that are not text."""
    return data if type(text := text_of(data)) is Opaque else text


def _reader(field: Field | None) -> Callable[[Any], Any]:
    """Text gets the type that its field declares, as a CSV cell does."""
    if field is None:
        return _for_checks
    read = text_reader(field)
    return lambda data: read(text) if type(text := text_of(data)) is str and read else text


class KeyAndHeaders:
    """Makes a second record of each row, `{"<key>": ..., "<headers>": {...}}`, and checks its fields."""

    def __init__(self, model: Model, record: Place) -> None:
        self._model, self._record, self.root = model, record, model.outer_root
        self._check, _, self.places = compile_fields(self.root, record)
        self._read_key = _reader(model.key)
        self._header_readers = {name: _reader(field) for name, field in model.headers.items()}

    def check(self, part: Part, needed_by_checks: bool) -> None:
        rows, model = part.rows, self._model
        if model.tombstones == BLOCK:
            for index in filter(rows.is_tombstone, range(rows.count) if rows.tombstones else ()):
                part.add(
                    index, Violation("", "tombstone", "the record is a tombstone, which the model blocks")
                )
        if model.key and rows.keys is None:
            part.unjudged.add("the rules on keys were not judged, as this input has no keys")
        if model.headers and rows.headers is None:
            part.unjudged.add("the rules on headers were not judged, as this input has no headers")
        if not (self.root.fields or needed_by_checks) or (rows.keys is None and rows.headers is None):
            return
        outer = [self._outer_record(part, index) for index in range(rows.count)]
        part.outer = Values(outer, rows.origins)
        for index, record in enumerate(outer):
            for violation in self._check(record):
                # A tombstone only names what to delete, so its headers are not held to the rules.
                is_key = violation.label.startswith(KEY)
                if (
                    rows.keys is not None
                    if is_key
                    else rows.headers is not None and not rows.is_tombstone(index)
                ):
                    part.add(index, replace(violation, order=0))
        for steps in self.root.descendants():
            if steps[-1][1].same_as and (rows.keys if steps[0][0] == KEY else rows.headers) is not None:
                self._compare(part, outer, steps)

    def _outer_record(self, part: Part, index: int) -> dict[str, Any]:
        keys, headers, readers = part.rows.keys, part.rows.headers, self._header_readers
        # Of a repeated header, the last counts.
        named = (headers[index] if headers else None) or ()
        record = {HEADERS: {name: readers.get(name, _for_checks)(value) for name, value in named}}
        if keys and keys[index] is not None:
            record[KEY] = self._read_key(keys[index])
        return record

    def _compare(self, part: Part, outer: list[Any], steps: Steps) -> None:
        """`same_as`: by the type of the record's field, so that the key "42" equals the integer 42."""
        keys, path = tuple(name for name, _ in steps), steps[-1][1].same_as or ""
        target = self._model.root.locate(path) or ()
        target_keys, field = [name for name, _ in target], target[-1][1]
        field_type, read = type_of(field), _reader(field)
        report = self.places[keys].about_field("same_as", "field", f"is not the same as {as_json(path)}")
        records = part.rows.project(target_keys[:1])
        pairs = zip(values_at(outer, keys), values_at(records, target_keys), strict=True)
        for index, (ours, theirs) in enumerate(pairs):
            withheld = target_keys[0] in part.rows.decoded.withheld.get(index, ())
            if ours is None or type(records[index]) is not dict or withheld:
                continue
            typed = read(ours if type(ours) is str else as_json(ours))
            comparable = theirs is not None and field_type.takes(theirs) and field_type.takes(typed)
            if not (comparable and field_type.key(typed) == field_type.key(theirs)):
                found: list[Violation] = []
                report(found, None, None)
                part.add(index, replace(found[0], order=0))
