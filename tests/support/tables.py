"""Data files for tests of `check` and `infer`."""

import csv
import io

from covenant_stream.contract.wording import as_json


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
