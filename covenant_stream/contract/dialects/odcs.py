"""The Open Data Contract Standard, v3.0 to v3.2. Each object of its `schema` is a model.

Only the `slaProperties` that speak of the data are translated. The rest describe the service around it.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from covenant_stream.contract.dialects.odcs_fields import add_properties, note_relationships, note_typos
from covenant_stream.contract.dialects.odcs_quality import add_quality
from covenant_stream.contract.dialects.odcs_table import Column, OdcsTable
from covenant_stream.contract.dialects.translation import Terms, Translation, padded_version
from covenant_stream.contract.durations import format_duration, parse_duration
from covenant_stream.contract.sections import Section
from covenant_stream.contract.wording import quoted

_PROPERTIES = dict.fromkeys(("latency", "ly", "freshness"), "freshness") | dict.fromkeys(
    ("frequency", "fy"), "max_silence"
)
_UNITS = {
    spelling: short
    for short, word, *others in (
        ("ms", "millisecond"),
        ("s", "second", "sec"),
        ("m", "minute", "min"),
        ("h", "hour", "hr"),
        ("d", "day"),
        ("w", "week", "wk"),
    )
    for spelling in (short, word, f"{word}s", *others)
}


def translate(translation: Translation) -> None:
    top, document = translation.top, translation.document
    top.require("apiVersion", "kind")
    top.choice("kind", ("DataContract",))
    standard = top.text("apiVersion")
    if standard is not None and not re.fullmatch(r"v?3\.[0-2](\.[0-9]+)?", standard):
        top.malformed("apiVersion", f"ODCS is read from v3.0 to v3.2, not {quoted(standard)}")
    if translation.findings:
        return
    note_typos(top, ("schema", "slaProperties"))
    document.copy_from(top, "id")
    document.put("version", padded_version(top.text("version")), top)
    document.describe(top, "name")
    document.put("owner", _owner(top.raw.get("team")), top, "team")
    document.put("description", _text(top.raw.get("description"), "purpose"), top)
    translation.adopt_policy()
    tables = [_table(translation, section) for section in top.sections("schema", None)]
    models = Terms(top)
    for table in tables:
        if table.name in models:
            table.section.error("name", f"there is already an object {quoted(table.name)}")
        elif table.model["fields"]:
            models.put(table.name, table.model, table.section, "name")
        else:
            table.section.warning(None, "this object has no properties, so it is not a model")
    if not models:
        top.error("schema", "no object has `properties`, so there is nothing to check records against")
    document.put("models", models, top, "schema")
    add_slas(translation, [table for table in tables if table.name in models])


def _table(translation: Translation, section: Section) -> OdcsTable:
    section.require("name")
    note_typos(section, ("properties", "quality", "relationships"))
    table = OdcsTable(translation, section)
    table.model.describe(section, "description")
    add_properties(table, table.model, section, ("", ""))
    table.add_key(table.primary_key, section)
    add_quality(table, section)
    for add_rule in table.lenient:
        add_rule()
    note_relationships(table, section)
    return table


def _text(holder: Any, key: str) -> str | None:
    value = holder.get(key) if isinstance(holder, Mapping) else holder
    return value if isinstance(value, str) else None


def _owner(team: Any) -> str | None:
    """The current member whose role is owner, or else the team. Before v3.1 a team is a list of members."""
    members = team.get("members") if isinstance(team, Mapping) else team
    for member in members if isinstance(members, list) else ():
        is_current = isinstance(member, Mapping) and not member.get("dateOut")
        if is_current and "owner" in (_text(member, "role") or "").lower():
            return _text(member, "username")
    return _text(team, "name")


def add_slas(translation: Translation, tables: list[OdcsTable]) -> None:
    for section in translation.top.sections("slaProperties", None):
        name = str(section.raw.get("property")).lower()
        if name == "timeofavailability":
            translation.cannot_enforce(section, None, "there is no check for delivery by a time of day")
        elif name in _PROPERTIES:
            try:
                _add_sla(section, _PROPERTIES[name], translation.top.text("slaDefaultElement"), tables)
            except ValueError as error:
                translation.cannot_enforce(section, None, str(error))


def _add_sla(section: Section, key: str, default_element: str | None, tables: list[OdcsTable]) -> None:
    milliseconds = _duration(section)
    elements = section.text("element") or default_element
    targets = [_resolve(element.strip(), tables) for element in elements.split(",")] if elements else []
    for table, column in targets or [(table, None) for table in tables]:
        if key == "freshness":
            if column is None or column.field["type"] != "timestamp":
                raise ValueError("its `element` must name a timestamp with an offset")
            if table.model.setdefault("event_time", column.path) != column.path:
                raise ValueError("an object's latency can be measured on one timestamp only")
        sla = table.model.setdefault("sla", Terms(section))
        if key not in sla or milliseconds < parse_duration(sla[key]):
            sla.put(key, format_duration(milliseconds), section, "value")


def _duration(section: Section) -> int:
    value, unit = section.raw.get("value"), section.text("unit") or ""
    if section.raw.get("valueExt") not in (None, value):
        raise ValueError("the standard does not say what `valueExt` means here")
    # A capital M is months.
    with suppress(KeyError, ValueError):
        return parse_duration(f"{value}{_UNITS[unit if unit == 'M' else unit.lower()] if unit else ''}")
    raise ValueError(f"{quoted(f'{value} {unit}'.strip())} is not a fixed length of time")


def _resolve(element: str, tables: list[OdcsTable]) -> tuple[OdcsTable, Column | None]:
    for table in tables:
        for name in (table.name, table.section.raw.get("physicalName")):
            if element == name:
                return table, None
            if element.startswith(f"{name}.") and (column := table.columns.get(element[len(f"{name}.") :])):
                return table, column
    if len(tables) == 1 and element in tables[0].columns:
        return tables[0], tables[0].columns[element]
    raise ValueError(f"the schema has no element {quoted(element)}")
