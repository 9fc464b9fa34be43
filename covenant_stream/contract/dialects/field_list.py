"""The list form: a `dataset:` with its `fields:` and `consumers:` as lists of named entries."""

import re
from collections.abc import Collection, Mapping

from covenant_stream.contract.dialects.translation import Terms, Translation, padded_version
from covenant_stream.contract.field_parsing import FIELD_KEYS
from covenant_stream.contract.sections import Section
from covenant_stream.contract.wording import quoted, suggestion

_TYPES = {
    **dict.fromkeys(("long", "int", "bigint"), "integer"),
    **dict.fromkeys(("double", "number"), "float"),
    "bool": "boolean",
    "timestamptz": "timestamp",
    "struct": "object",
    "list": "array",
}
_SLA = {"freshness_slo": "freshness", "late_data_window": "late_data_window", "max_silence": "max_silence"}
_NOTES = ("name", "owner", "escalation", "description")
_OF_THE_MODEL = ("strict", "event_time", "unique_together", "checks", "quality")
_TOP_KEYS = ("dataset", "version", "fields", "consumers", "policy", *_SLA, *_NOTES, *_OF_THE_MODEL)
_OF_A_CONSUMER = ("owner", "description", "tier", "branching_on")
_DESCRIPTIVE = frozenset(
    [
        "table_format",
        "location",
        "domain",
        "team",
        "steward",
        "contact",
        "status",
        "tags",
        "labels",
        "title",
        "doc",
        "docs",
        "notes",
        "comment",
        "example",
        "examples",
        "classification",
        "partitioned_by",
        "retention",
        "backfill_policy",
        "deletion_semantics",
    ]
)


def translate(translation: Translation) -> None:
    top, document = translation.top, translation.document
    top.require("dataset", "version", "fields")
    _note_unknown(translation, top, _TOP_KEYS)
    dataset = top.text("dataset") or ""
    document.put("id", dataset, top, "dataset")
    document.put("version", padded_version(top.text("version")), top)
    document.describe(top, *_NOTES)
    document.copy_from(top, "policy")
    model = Terms(top, fields=_fields(translation, top))
    model.copy_from(top, *_OF_THE_MODEL)
    model.put("sla", _sla(translation) or None, top)
    models = Terms(top)
    models.put(dataset.rpartition(".")[2] or dataset, model, top, "dataset")
    document.put("models", models, top, "dataset")
    document.put("consumers", [_consumer(entry) for entry in top.sections("consumers", None)] or None, top)


def _note_unknown(translation: Translation, section: Section, known: Collection[str]) -> None:
    """The form has no standard, so a key that is not known to be descriptive may be a rule."""
    for key in section.raw:
        if key not in known and key not in _DESCRIPTIVE and not key.startswith("x-"):
            translation.cannot_enforce(
                section, key, f"{quoted(key)} is not a known key{suggestion(key, known)}"
            )


def _sla(translation: Translation) -> Terms:
    top, sla = translation.top, Terms(translation.top)
    for key, name in _SLA.items():
        if top.duration(key) is None:
            continue
        if name == "max_silence" or "event_time" in top:
            sla.put(name, top.raw[key], top, key)
        else:
            translation.cannot_enforce(top, key, "no `event_time` key names the timestamp field to measure")
    return sla


def _fields(translation: Translation, parent: Section) -> Terms:
    fields = Terms(parent)
    for entry in parent.sections("fields", None):
        entry.require("name")
        name = entry.text("name")
        if name in fields:
            entry.error("name", f"there is already a field {quoted(name)}")
        elif name is not None:
            fields.put(name, _field(translation, entry), entry, "name")
    return fields


def _field(translation: Translation, section: Section) -> Terms:
    section.require("type")
    _note_unknown(translation, section, ("name", "enum", *FIELD_KEYS))
    field = Terms(section)
    field.copy_from(section, "type", *(key for key in section.raw if key in FIELD_KEYS))
    field.classify(section)
    written = section.text("type") or ""
    if digits := re.fullmatch(r"decimal\( *([0-9]{1,4}) *, *([0-9]{1,4}) *\)", written):
        field["type"] = "decimal"
        field.put("precision", int(digits[1]), section, "type")
        field.put("scale", int(digits[2]), section, "type")
    else:
        field["type"] = _TYPES.get(written, written)
    if "enum" in section and "allowed" in section:
        section.error("enum", "give `enum` or `allowed`, not both")
    elif isinstance(section.raw.get("enum"), Mapping):
        enum = section.section("enum", ("values", "closed", "description"))
        enum.require("values")
        field.put("allowed", enum.raw.get("values"), enum, "values")
        field.copy_from(enum, "closed")
    else:
        field.put("allowed", section.raw.get("enum"), section, "enum")
    if "fields" in section:
        field["fields"] = _fields(translation, section)
    for key in ("items", "values"):
        if key in section:
            field[key] = _field(translation, section.section(key, None))
    return field


def _consumer(section: Section) -> Terms:
    section.require("name")
    known = ("name", "depends_on", "verified", *_OF_A_CONSUMER)
    for key in section.raw:
        if key not in known and key not in _DESCRIPTIVE:
            section.warning(key, f"{quoted(key)} is not a known key{suggestion(key, known)}")
    consumer = Terms(section)
    consumer.put("id", section.text("name"), section, "name")
    consumer.put("fields", section.raw.get("depends_on"), section, "depends_on")
    consumer.copy_from(section, *_OF_A_CONSUMER)
    consumer.put("verified", padded_version(section.text("verified")), section)
    return consumer
