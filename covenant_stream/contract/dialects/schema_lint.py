"""Warns of what a JSON Schema seems to ask for, but its standard ignores."""

from functools import lru_cache

from covenant_stream.contract.dialects import keywords
from covenant_stream.contract.dialects.schema_parts import KEYWORDS
from covenant_stream.contract.sections import Section
from covenant_stream.contract.wording import quoted

_OURS = (
    *("unique", "unique_together", "sensitive", "allowed", "nullable", "min", "max"),
    *("strict", "checks", "quality", "sla", "on_violation"),
)


def note_ignored(section: Section, only_a_reference: bool) -> None:
    for key in section.raw:
        if key in KEYWORDS:
            if only_a_reference and key != "type":
                section.warning(key, "ignored, as is every keyword beside a `$ref` before draft 2019-09")
        elif key in _OURS:
            section.warning(
                key, f"ignored: `{key}` is not JSON Schema; `covenant convert` first, then add it"
            )
        elif meant := _keyword_near(key):
            section.warning(key, f"ignored, as it is not a keyword; did you mean {quoted(meant)}?")


@lru_cache(maxsize=1024)
def _keyword_near(key: str) -> str | None:
    return keywords.near_miss(key, KEYWORDS)
