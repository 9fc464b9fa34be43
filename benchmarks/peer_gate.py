"""A pipe gate as one would write it on a JSON Schema validator.

Usage: peer_gate.py jsonschema-rs|fastjsonschema SCHEMA [--dlq FILE] [--unique KEY] [--count]
"""

import sys

import orjson


def validator(library, schema):
    """A test for a record, and a function that lists a bad one's errors."""
    if library == "jsonschema-rs":
        import jsonschema_rs

        compiled = jsonschema_rs.validator_for(schema, validate_formats=True)
        return compiled.is_valid, lambda record: [
            {"field": error.instance_path, "message": error.message} for error in compiled.iter_errors(record)
        ]
    import fastjsonschema

    validate = fastjsonschema.compile(schema)

    def is_valid(record):
        try:
            validate(record)
        except fastjsonschema.JsonSchemaException:
            return False
        return True

    return is_valid, None


def main(library, schema_path, *flags):
    def flag(name):
        return flags[flags.index(name) + 1] if name in flags else None

    with open(schema_path, "rb") as file:
        is_valid, errors = validator(library, orjson.loads(file.read()))
    loads, unique, seen = orjson.loads, flag("--unique"), set()
    with (
        open(0, "rb", buffering=1 << 18) as source,
        open(1, "wb", buffering=1 << 18) as sink,
        open(flag("--dlq") or "/dev/null", "ab", buffering=1 << 18) as dead_letters,
    ):
        if "--count" in flags:
            sink.write(b"%d\n" % sum(map(is_valid, map(loads, source))))
            return
        write = sink.write
        for line in source:
            record = loads(line)
            if not is_valid(record):
                dead_letters.write(orjson.dumps({"record": record, "errors": errors(record)}) + b"\n")
            elif unique is None:
                write(line)
            elif (key := record[unique]) not in seen:
                seen.add(key)
                write(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
