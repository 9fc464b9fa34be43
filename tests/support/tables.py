"""Contracts and data files for tests of `check` and `infer`."""

import csv
import io

from covenant_stream import parse_contract
from covenant_stream.contract.wording import as_json


def contract_text(fields, model="", policy="sample_violations: 100000"):
    """`fields`, `model` and `policy` are the insides of YAML flow mappings."""
    body = f"{{fields: {{{fields}}}, {model}}}"
    head = "covenant: 1\nid: t\nversion: 1.0.0\nowner: t@example.com"
    return f"{head}\nmodels: {{t: {body}}}\npolicy: {{{policy}}}\n"


def contract_of(*parts, **named):
    return parse_contract(contract_text(*parts, **named))


def faults(report):
    return [(row, violation.field, violation.rule) for row, violation in report.samples]


def as_ndjson(records):
    return "".join(as_json(record) + "\n" for record in records).encode()


def as_csv(names, records):
    """What is not a string is written as JSON."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(names)
    for record in records:
        cells = map(record.get, names)
        writer.writerow(cell if cell is None or isinstance(cell, str) else as_json(cell) for cell in cells)
    return text.getvalue().encode()
