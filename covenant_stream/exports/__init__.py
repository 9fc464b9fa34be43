"""A contract in other formats. An export rejects no record that the contract lets through."""

from typing import NamedTuple

from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import printable
from covenant_stream.exports import json_schema, markdown, odcs
from covenant_stream.exports.parts import LeftOut, Part

_FORMATS = {"json-schema": json_schema, "odcs": odcs, "markdown": markdown}


class Export(NamedTuple):
    text: str
    left_out: list[LeftOut]
    notes: list[str]
    """`left_out` in words, as the text has it too."""


def export(contract: Contract, to: str) -> Export:
    top = Part(contract)
    top.take("unenforced")
    document = _FORMATS[to].build(top)
    left_out = [*(LeftOut(term.path, term.reason) for term in contract.unenforced), *top.left_out()]
    notes = [printable(f"left out: {path}: {reason}") for path, reason in left_out]
    return Export(_FORMATS[to].write(document, notes), left_out, notes)
