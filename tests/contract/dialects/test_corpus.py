"""The dialects on public contracts and conformance cases."""

import json

import pytest

from covenant_stream.contract.documents import parse_document, read_source
from tests.support.dialects import errors, load, passing, violations


def test_every_odcs_example_with_properties_loads(corpus):
    exact, partial, empty = [], [], []
    for path in (corpus / "odcs/examples").rglob("*.odcs.yaml"):
        text = read_source(path)
        if any(entry.get("properties") for entry in parse_document(text, path.name).get("schema", ())):
            contract = load(text, allow_unenforced=True)
            (partial if contract.unenforced else exact).append(path)
            assert len(errors(text)) == len(contract.unenforced)
        else:
            assert [error.path for error in errors(text)] == ["schema"]
            empty.append(path)
    assert (len(exact), len(partial), len(empty)) == (8, 4, 6)


@pytest.mark.parametrize(
    "name",
    ["page-change", "page-links-change", "page-move", "recentchange", "revision-create", "revision-score"],
)
def test_wikimedia_schemas_are_enforced_in_full(corpus, name):
    folder = corpus / "events/wikimedia"
    contract = load(read_source(folder / f"{name}.schema.yaml"))
    events = [json.loads(line) for line in (folder / f"{name}.ndjson").read_bytes().splitlines()]
    assert violations(contract, events) == [[]] * len(events)
    spoiled = events[0] | {"meta": events[0]["meta"] | {"dt": "yesterday"}}
    assert violations(contract, [spoiled]) == [[("meta.dt", "format")]]


def test_a_wikimedia_revision_needs_its_main_slot(corpus):
    folder = corpus / "events/wikimedia"
    event = json.loads((folder / "revision-create.ndjson").read_bytes().splitlines()[0])
    slot = event["rev_slots"]["main"]
    slots = [{"main": slot, "other": slot}, {"other": slot}, {"main": slot, "other": {}}]
    contract = load(read_source(folder / "revision-create.schema.yaml"))
    assert passing(contract, [event | {"rev_slots": each} for each in slots]) == [True, False, False]
