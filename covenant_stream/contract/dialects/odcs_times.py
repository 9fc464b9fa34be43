"""ODCS dates and times, whose layout is given in the letters of Java's DateTimeFormatter."""

import re

from covenant_stream.contract.dialects.keywords import BOUNDS, bound_keys
from covenant_stream.contract.dialects.translation import Terms, Translation
from covenant_stream.contract.format_grammars import HOUR, OFFSET, TIME_OF_DAY
from covenant_stream.contract.sections import Section
from covenant_stream.contract.types import DATE, FIELD_TYPES

TIME_OPTIONS = ("format", "timezone", "defaultTimezone", *BOUNDS)

# The standard's own examples write `YYYY` and `DD` for `yyyy` and `dd`, a bare `T`, and `Z` for any offset.
_LAYOUT = re.compile(
    r"(?P<date>(?:yyyy|uuuu|YYYY)-MM-(?:dd|DD))?"
    r"(?:(?(date)(?P<joint>'T'|T| ))(?P<time>HH:mm:ss)(?:\.(?P<fraction>S{1,9}))?(?P<offset>Z|XXX|'Z')?)?"
)
_UTC = (None, "UTC", "Etc/UTC")


def add_time_rules(translation: Translation, field: Terms, section: Section, options: Section) -> None:
    if not (written := options.text("format")):
        _set_default_layout(field, section, options)
    elif layout := _LAYOUT.fullmatch(written):
        _set_layout(field, layout, options)
    else:
        field["type"] = "any"
        translation.cannot_enforce(options, "format", "only ISO 8601 layouts can be checked")
    for key, rule in bound_keys(options).items():
        bound = options.text(key) or ""
        if field["type"] not in ("date", "timestamp"):
            translation.cannot_enforce(options, key, "only dates and timestamps with an offset have bounds")
        elif FIELD_TYPES[field["type"]].takes(bound):
            field.put(rule, bound, options, key)
        elif FIELD_TYPES[field["type"]].takes(f"{bound}Z") and options.text("defaultTimezone") in _UTC:
            field.put(rule, f"{bound}Z", options, key)
        else:
            translation.cannot_enforce(options, key, f"this bound is not {FIELD_TYPES[field['type']].noun}")


def _set_default_layout(field: Terms, section: Section, options: Section) -> None:
    # v3.0 has only `date`, and tells timestamps and times from it by the physical type.
    physical = str(section.raw.get("physicalType")).lower()
    if field["type"] == "date" and physical.startswith(("time", "datetime")):
        field["type"] = "timestamp" if physical.startswith(("timestamp", "datetime")) else "time"
    has_offset = options.flag("timezone") if "timezone" in options else None
    if field["type"] == "time" and has_offset is not None:
        field.put("pattern", f"^{TIME_OF_DAY}{OFFSET if has_offset else ''}$", options, "timezone")
    elif field["type"] == "timestamp" and (
        has_offset is False or (not has_offset and "defaultTimezone" in options)
    ):
        offset = f"{OFFSET}?" if has_offset is None else ""
        field["type"] = "string"
        field.put("pattern", f"^{DATE}[Tt ]{TIME_OF_DAY}{offset}$", options, "timezone")


def _set_layout(field: Terms, layout: re.Match[str], options: Section) -> None:
    if not layout["time"]:
        field["type"] = "date"
        return
    field["type"] = "time" if not layout["date"] else "timestamp" if layout["offset"] else "string"
    day = {"time": "", "timestamp": ".{10}", "string": DATE}[field["type"]] + (layout["joint"] or "").strip(
        "'"
    )
    fraction = rf"\.[0-9]{{{len(layout['fraction'])}}}" if layout["fraction"] else ""
    offset = "Z" if layout["offset"] == "'Z'" else OFFSET if layout["offset"] else ""
    field.put("pattern", f"^{day}{HOUR}:[0-5][0-9]:[0-5][0-9]{fraction}{offset}$", options, "format")
