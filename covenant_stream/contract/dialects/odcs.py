"""The Open Data Contract Standard, v3.0 to v3.2. Each object of its `schema` is a model."""

import re
from collections.abc import Mapping
from typing import Any

from covenant_stream.contract.dialects.odcs_fields import add_properties, note_relationships, note_typos
from covenant_stream.contract.dialects.odcs_quality import add_quality
from covenant_stream.contract.dialects.odcs_sla import add_slas
from covenant_stream.contract.dialects.odcs_table import OdcsTable
from covenant_stream.contract.dialects.translation import Terms, Translation, padded_version
from covenant_stream.contract.sections import Section
from covenant_stream.contract.wording import quoted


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
