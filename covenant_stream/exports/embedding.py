"""Moves one JSON Schema inside another."""

from typing import Any

DRAFT = "https://json-schema.org/draft/2020-12/schema"

_DATA = ("const", "enum", "default", "examples")
_SCHEMAS_BY_NAME = (
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependencies",
)
_TIED_TO_THE_ROOT = ("$id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveRef")


class NotEmbeddableError(Exception):
    """The reason why a schema would change its meaning."""


def moved(schema: Any, root: str) -> Any:
    """The schema with its references rewritten for its new place, which `root` refers to."""
    if isinstance(schema, list):
        return [moved(each, root) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {}
    for key, value in schema.items():
        if key == "$schema":
            if value != DRAFT:
                raise NotEmbeddableError("it is written in another draft")
        elif key in _TIED_TO_THE_ROOT or (key == "$ref" and str(value)[:2] not in ("#", "#/")):
            raise NotEmbeddableError(f"its `{key}` would not mean the same inside another schema")
        elif key == "$ref":
            result[key] = root + value[1:]
        elif key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            result[key] = {name: moved(each, root) for name, each in value.items()}
        else:
            result[key] = value if key in _DATA else moved(value, root)
    return result
