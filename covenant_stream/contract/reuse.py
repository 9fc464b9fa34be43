"""Writes out `imports`, `types`, `use` and `allowed_from`, so that all else sees only plain fields."""

from collections.abc import Callable, Mapping
from os.path import abspath
from typing import Any, NamedTuple

from covenant_stream.contract.documents import (
    MAX_DEPTH,
    MAX_VALUES,
    LinedDict,
    LinedList,
    line_of,
    plain_scalar,
)
from covenant_stream.contract.field_parsing import FIELD_KEYS, parse_field
from covenant_stream.contract.files import ContractFiles, File, FileError
from covenant_stream.contract.findings import Finding
from covenant_stream.contract.limits import MAX_FIELDS, count_fields
from covenant_stream.contract.model import join_path
from covenant_stream.contract.parsing import FORMAT_VERSION
from covenant_stream.contract.rules.base import TermError, typed_term
from covenant_stream.contract.sections import Section
from covenant_stream.contract.types import FIELD_TYPES, SCALAR
from covenant_stream.contract.wording import printable, quoted, suggestion

TYPES_FILE_KEYS = ("covenant", "description", "tags", "imports", "types")
_NOT_TEXT = ("integer", "float", "decimal", "boolean")


def is_types_file(document: Any) -> bool:
    return (
        isinstance(document, Mapping)
        and ("types" in document or "imports" in document)
        and all(key in TYPES_FILE_KEYS or key.startswith("x-") for key in document)
    )


def written_out(document: Any, files: ContractFiles, findings: list[Finding]) -> Any:
    """The document as one file with no reuse, or None if that added errors to `findings`."""
    if not isinstance(document, Mapping):
        return document
    try:
        result = _Expansion(files).contract(document)
    except _RefusedError as refusal:
        findings += refusal.findings
        return None
    return result


class _RefusedError(Exception):
    def __init__(self, findings: list[Finding]) -> None:
        self.findings = findings


class _Place(NamedTuple):
    file: File | None
    """None is the contract itself."""
    path: str = ""
    line: int | None = None
    depth: int = 0

    def at(self, container: Any, key: str | int) -> "_Place":
        path = join_path(self.path, key) if isinstance(key, str) else f"{self.path}[{key}]"
        return _Place(self.file, path, line_of(container, key) or self.line, self.depth + 1)

    @property
    def source(self) -> str | None:
        return self.file.source if self.file else None

    def refusal(self, message: str, malformed: bool = False) -> _RefusedError:
        return _RefusedError([Finding("error", self.path, message, self.line, malformed, self.source)])


class _Expansion:
    """What is used twice is shared, not copied, so the work is in proportion to the text."""

    def __init__(self, files: ContractFiles) -> None:
        self._files = files
        self._imported: set[str] = set()
        self._declared: dict[str, tuple[Any, _Place]] = {}
        self._types: dict[str, Any] = {}
        self._open_types: list[str] = []
        self._fields: dict[int, Any] = {}
        self._lists: dict[tuple[str, str], list[Any]] = {}
        self._measured: dict[int, tuple[int, int, Any]] = {}
        self._fields_in_types = self._values_in_types = 0

    def contract(self, document: Mapping[str, Any]) -> LinedDict:
        top = _Place(None)
        self._declare(document, top, (self._files.source,))
        for name, (_, place) in self._declared.items():
            self._type(name, place)
        result = _copy(document, without=("imports", "types"))
        if "models" in result:
            result["models"] = _each(document["models"], top.at(document, "models"), self._model)
        if self._declared or self._lists:
            self._weigh(result, top.at(document, "models"))
        return result

    def _declare(self, document: Mapping[str, Any], place: _Place, chain: tuple[str, ...]) -> None:
        findings: list[Finding] = []
        top = Section(document, None, findings)
        top.refuse_blanks(["imports"])
        references, types = top.texts("imports") or (), top.section("types", None).raw
        if place.file and top.whole("covenant") not in (None, FORMAT_VERSION):
            top.error("covenant", f"this release reads format {FORMAT_VERSION}")
        _refuse_errors(findings, place)
        for index, reference in enumerate(references):
            self._import(reference, place.at(document, "imports").at(document["imports"], index), chain)
        for name, raw in types.items():
            here = place.at(document, "types").at(types, name)
            if name in self._declared:
                first = self._declared[name][1]
                raise here.refusal(
                    f"the type {quoted(name)} is already defined at {first.source}:{first.line}"
                )
            self._declared[name] = raw, here

    def _import(self, reference: str, place: _Place, chain: tuple[str, ...]) -> None:
        try:
            file = self._files.read(reference, place.file.name if place.file else "")
            document = self._files.document(file)
        except FileError as error:
            raise place.refusal(str(error), malformed=True) from error
        if (path := abspath(file.source)) in map(abspath, chain):
            raise place.refusal(f"the imports go in a circle: {' -> '.join((*chain, file.source))}", True)
        if len(chain) > MAX_DEPTH:
            raise place.refusal(f"imports are nested deeper than the limit of {MAX_DEPTH}", True)
        is_contract = isinstance(document, Mapping) and document.keys() >= {"covenant", "types"}
        if not (is_contract or is_types_file(document)):
            keys = ", ".join(TYPES_FILE_KEYS)
            raise place.refusal(f"{quoted(reference)} is not a file of types, whose keys are: {keys}", True)
        if path not in self._imported:
            self._imported.add(path)
            self._declare(document, _Place(file), (*chain, file.source))

    def _type(self, name: Any, used_at: _Place) -> Any:
        if not isinstance(name, str) or name not in self._declared:
            hint = suggestion(str(name), self._declared) or "; define it under `types`, or import it"
            raise used_at.refusal(f"there is no type {quoted(name)}{hint}")
        if name in self._open_types:
            raise used_at.refusal(f"a type cannot use itself: {' -> '.join((*self._open_types, name))}")
        if name not in self._types:
            raw, place = self._declared[name]
            self._open_types.append(name)
            definition = self._field(raw, place._replace(depth=used_at.depth))
            self._open_types.pop()
            self._lint(definition, place)
            self._types[name] = _without_lines(definition)
        return self._types[name]

    def _lint(self, definition: Any, place: _Place) -> None:
        """Once, where it is defined, so that an error has that file and line."""
        self._values_in_types += self._weigh(definition, place)
        self._fields_in_types += count_fields([definition])
        if self._fields_in_types > MAX_FIELDS or self._values_in_types > MAX_VALUES:
            limit = f"{MAX_FIELDS} fields or {MAX_VALUES} values"
            raise place.refusal(f"written out, the types are over the limit of {limit}", True)
        findings: list[Finding] = []
        section = Section(definition, FIELD_KEYS, findings, place.path, place.line, extensible=True)
        parse_field(section, parent_strict=False, repeated=False)
        _refuse_errors(findings, place)

    def _model(self, raw: Any, place: _Place) -> Any:
        if not isinstance(raw, Mapping):
            return raw
        model = _copy(raw)
        for key in ("fields", "headers"):
            if key in raw:
                model[key] = _each(raw[key], place.at(raw, key), self._field)
        if "key" in raw:
            model["key"] = self._field(raw["key"], place.at(raw, "key"))
        return model

    def _field(self, raw: Any, place: _Place) -> Any:
        """What is not a field's shape is left for the parser to report."""
        if not isinstance(raw, Mapping):
            return raw
        if id(raw) in self._fields:
            return self._fields[id(raw)]
        if place.depth > 2 * MAX_DEPTH:
            raise place.refusal(
                f"written out, this is nested deeper than the limit of {MAX_DEPTH} levels", True
            )
        field = _copy(raw, without=("use", "allowed_from"))
        for key in (key for key in ("fields", "one_of") if key in raw):
            field[key] = _each(raw[key], place.at(raw, key), self._field)
        for key in (key for key in ("items", "values") if key in raw):
            field[key] = self._field(raw[key], place.at(raw, key))
        if "use" in raw:
            if "type" in raw:
                raise place.at(raw, "type").refusal("give `type` or `use`, not both")
            field = _extended(self._type(raw["use"], place.at(raw, "use")), field)
        if "allowed_from" in raw:
            here = place.at(raw, "allowed_from")
            if "allowed" in raw:
                raise here.refusal("give `allowed` or `allowed_from`, not both")
            field["allowed"] = self._listed(raw["allowed_from"], str(field.get("type")), here)
            field.lines["allowed"] = here.line or 1
        self._fields[id(raw)] = field
        return field

    def _listed(self, reference: Any, type_name: str, place: _Place) -> list[Any]:
        if not isinstance(reference, str):
            raise place.refusal("expected the path of a file with one value on each line", True)
        if type_name not in SCALAR:
            raise place.refusal(f"`allowed_from` needs one of the types: {', '.join(sorted(SCALAR))}")
        try:
            file = self._files.read(reference, place.file.name if place.file else "")
        except FileError as error:
            raise place.refusal(str(error), malformed=True) from error
        if (file.name, type_name) in self._lists:
            return self._lists[file.name, type_name]
        kind, values = FIELD_TYPES[type_name], []
        for number, line in enumerate(file.text.split("\n"), 1):
            if text := line.strip():
                values.append(plain_scalar(text) if type_name in _NOT_TEXT else text)
                try:
                    typed_term(values[-1], kind)
                except TermError:
                    raise place.refusal(f"{printable(file.source)}:{number} is not {kind.noun}") from None
        if not values:
            raise place.refusal(f"{quoted(reference)} is empty, so no value could pass")
        self._lists[file.name, type_name] = values
        return values

    def _weigh(self, value: Any, place: _Place) -> int:
        """Holds what reuse makes to the limits of a file that says it all in full."""
        size, height = self._measure(value)
        if size > MAX_VALUES or height > MAX_DEPTH:
            limit = f"{MAX_VALUES} values" if size > MAX_VALUES else f"{MAX_DEPTH} levels"
            raise place.refusal(f"written out, this is over the limit of {limit}", True)
        return size

    def _measure(self, value: Any) -> tuple[int, int]:
        if not isinstance(value, dict | list):
            return 1, 0
        if id(value) not in self._measured:
            parts = [self._measure(each) for each in (value.values() if isinstance(value, dict) else value)]
            height = 1 + max((height for _, height in parts), default=-1)
            # The value is kept so that no other gets its id.
            self._measured[id(value)] = 1 + sum(size for size, _ in parts), height, value
        return self._measured[id(value)][:2]


def _refuse_errors(findings: list[Finding], place: _Place) -> None:
    if errors := [each._replace(file=place.source) for each in findings if each.level == "error"]:
        raise _RefusedError(errors)


def _copy(raw: Mapping[str, Any], without: tuple[str, ...] = ()) -> LinedDict:
    copy = LinedDict()
    copy.update((key, value) for key, value in raw.items() if key not in without)
    if isinstance(raw, LinedDict):
        copy.lines, copy.blank = dict(raw.lines), raw.blank
    return copy


def _each(container: Any, place: _Place, expand: Callable[[Any, _Place], Any]) -> Any:
    if isinstance(container, Mapping):
        entries = _copy(container)
        entries.update((key, expand(raw, place.at(container, key))) for key, raw in container.items())
        return entries
    if isinstance(container, LinedList):
        items = LinedList()
        items.extend(expand(raw, place.at(container, index)) for index, raw in enumerate(container))
        items.lines = container.lines
        return items
    return container


def _extended(base: Mapping[str, Any], own: LinedDict) -> LinedDict:
    """A term beside `use` replaces the type's, except that `fields` are added to the type's."""
    field = _overlaid(base, own)
    if "fields" in base and isinstance(own.get("fields"), LinedDict):
        field["fields"] = _overlaid(base["fields"] or {}, own["fields"])
    return field


def _overlaid(base: Mapping[str, Any], own: LinedDict) -> LinedDict:
    merged = LinedDict()
    merged.update({**base, **own})
    merged.lines, merged.blank = own.lines, own.blank
    return merged


def _without_lines(value: Any) -> Any:
    """A type's lines may be another file's, so where it is used, its terms get the line of that field."""
    if isinstance(value, LinedDict):
        return {key: _without_lines(each) for key, each in value.items()}
    return list(map(_without_lines, value)) if isinstance(value, LinedList) else value
