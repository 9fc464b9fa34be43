"""A pipe gate as one would write it on jsonschema-rs, with the rules that JSON Schema lacks done by hand.

Usage: peer_gate.py text|parsed SCHEMAS [--dlq FILE] [--unique KEY] [--rules A,B] [--select KEY] [--count]

`text` validates the bytes, and `parsed` what orjson makes of them. SCHEMAS is a file with one schema, or with
a list: versions to try in turn, or event types to choose among with `--select`.
"""

import sys
from datetime import UTC, datetime, timedelta

import jsonschema_rs
from orjson import dumps, loads


def shipment_rules(rules):
    """The test of a valid shipment against those of the example's other rules that are named."""
    check, threshold, lateness, keys = (name in rules for name in ("check", "threshold", "lateness", "keys"))
    moment, earliest = datetime.fromisoformat, datetime.now(UTC) - timedelta(hours=6)
    ids, pairs, with_email = set(), set(), 0

    def passes(record):
        nonlocal with_email
        if threshold or keys:
            email = record["customer"].get("email") if "customer" in record else None
            with_email += email is not None
        if check or lateness or keys:
            created = moment(record["created_at"])
        if check and "shipped_at" in record and moment(record["shipped_at"]) < created:
            return False
        if lateness and created < earliest:
            return False
        if keys:
            own, pair = record["shipment_id"].lower(), (email, created)
            if own in ids or (email is not None and pair in pairs):
                return False
            ids.add(own)
            pairs.add(pair)
        return True

    return passes


def validity_test(as_text, schemas, tag):
    make = jsonschema_rs.JsonTextValidator if as_text else jsonschema_rs.validator_for
    if tag and as_text:
        return make({"anyOf": schemas}, validate_formats=True).is_valid
    tests = [make(schema, validate_formats=True).is_valid for schema in schemas]
    if tag:
        by_tag = {
            schema["properties"][tag]["const"]: test for schema, test in zip(schemas, tests, strict=True)
        }
        return lambda record: by_tag[record[tag]](record)
    newer, older = tests[0], tests[-1]
    return newer if len(tests) == 1 else lambda record: newer(record) or older(record)


def main(mode, schema_path, *flags):
    def flag(name):
        return flags[flags.index(name) + 1] if name in flags else None

    with open(schema_path, "rb") as file:
        schemas = loads(file.read())
    schemas, as_text = schemas if type(schemas) is list else [schemas], mode == "text"
    is_valid = validity_test(as_text, schemas, flag("--select"))
    errors_of = jsonschema_rs.validator_for(schemas[0], validate_formats=True).iter_errors
    unique, seen, passes = flag("--unique"), set(), flag("--rules") and shipment_rules(flag("--rules"))
    with (
        open(0, "rb", buffering=1 << 18) as source,
        open(1, "wb", buffering=1 << 18) as sink,
        open(flag("--dlq") or "/dev/null", "ab", buffering=1 << 18) as dead_letters,
    ):
        if "--count" in flags:
            sink.write(b"%d\n" % sum(map(is_valid, source if as_text else map(loads, source))))
            return
        write, needs_values = sink.write, not as_text or unique or passes
        for line in source:
            record = loads(line) if needs_values else None
            if not is_valid(line if as_text else record):
                record = record if needs_values else loads(line)
                errors = [
                    {"field": each.instance_path, "message": each.message} for each in errors_of(record)
                ]
                dead_letters.write(dumps({"record": record, "errors": errors}) + b"\n")
            elif unique:
                if (key := record[unique]) not in seen:
                    seen.add(key)
                    write(line)
            elif not passes or passes(record):
                write(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
