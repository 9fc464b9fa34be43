"""The pipe gate on GitHub's webhook events, under their published JSON Schemas."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.pipe import Bench

COPIES = (200, 2000)
"""Loading the schemas is half of the shorter run."""


def one_schema(folder):
    """All the events as one union, in one file, since the peer reads no other files."""

    def read(path):
        def local(schema):
            if isinstance(schema.get("$ref"), str):
                schema["$ref"] = f"#/definitions/{Path(schema['$ref']).name}"
            return {key: term for key, term in schema.items() if key not in ("$id", "$schema")}

        return json.loads(path.read_bytes(), object_hook=local)

    events = [
        {
            "required": ["event", "payload"],
            "properties": {
                "event": {"const": event.name},
                "payload": {"oneOf": [read(path) for path in sorted(event.iterdir())]},
            },
        }
        for event in sorted(folder.iterdir())
        if event.is_dir() and event.name != "common"
    ]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "oneOf": events,
        "definitions": {path.name: read(path) for path in sorted(folder.glob("common/*"))},
    }


def main():
    if not (corpus := os.environ.get("COVENANT_CORPUS")):
        print("GitHub events skipped: COVENANT_CORPUS is not set")
        return
    source = Path(corpus, "schemas/github-webhooks")
    with TemporaryDirectory() as name:
        folder = Path(name)
        schema, data = folder / "github.schema.json", folder / "github.ndjson"
        schema.write_text(json.dumps(one_schema(source)))
        examples = (source / "examples.ndjson").read_bytes().splitlines(keepends=True)
        for copies in COPIES:
            with data.open("wb") as file:
                file.writelines(examples * copies)
            row = f"{len(examples) * copies:,} GitHub events"
            Bench(folder).gate(row, data, schema, json.loads(schema.read_text()), ["--no-unique"])


if __name__ == "__main__":
    main()
