"""The ODCS `slaProperties` that speak of the data. The rest describe the service around it."""

from contextlib import suppress

from covenant_stream.contract.dialects.odcs_table import Column, OdcsTable
from covenant_stream.contract.dialects.translation import Terms, Translation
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
