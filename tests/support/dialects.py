"""Judges records by contracts in other dialects."""

import json
from dataclasses import replace

from covenant_stream.contract.loading import convert_contract, lint_contract, parse_contract
from covenant_stream.contract.writing import write_document
from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.engine.judge import Judge


def violations(contract, records, model=None, **options):
    """The (field, rule) pairs of each record."""
    payloads = [json.dumps(record).encode() for record in records]
    outcome = Judge(contract, model, lateness=False, **options).judge(
        Batch(payloads, Origins(range(len(payloads)), 0))
    )
    found = {verdict.index: [(v.field, v.rule) for v in verdict.violations] for verdict in outcome.verdicts}
    return [found.get(index, []) for index in range(len(records))]


def passing(contract, records, **options):
    return [not found for found in violations(contract, records, **options)]


def errors(text):
    return [finding for finding in lint_contract(text, "source")[1] if finding.level == "error"]


def load(text, allow_unenforced=False):
    """The contract, once it is seen that its converted text loads to an equal one."""
    contract, document = convert_contract(text, "source", allow_unenforced=allow_unenforced)
    converted = parse_contract(write_document(document))
    assert replace(converted, unenforced=contract.unenforced) == contract
    return contract
