"""Says what a file is when it was given as a contract and is something else."""

from collections.abc import Mapping
from typing import Any

from covenant_stream.contract.documents import is_data_file
from covenant_stream.contract.reuse import is_types_file

_DRAFT = "`covenant infer` drafts one from it"
_BY_KEYS = (
    ({"openapi"}, "an OpenAPI document", ""),
    ({"swagger"}, "an OpenAPI document", ""),
    ({"dataContractSpecification"}, "a Data Contract Specification file", "export it as ODCS"),
    ({"worker"}, "a worker's config", "give it to `covenant worker` with --config"),
    ({"routes"}, "a worker's config", "give it to `covenant worker` with --config"),
    ({"contract", "from"}, "a worker's config", "give it to `covenant worker` with --config"),
    ({"trail", "run"}, "a trail", "`covenant history --trail` reads it"),
    ({"contract_id", "violations"}, "a dead letter or a report", ""),
    ({"services"}, "a Compose file", ""),
)
_OF_A_CONTRACT = {"covenant", "models"}


def _named(kind: str, advice: str = "") -> str:
    return f"this is {kind}, not a contract" + (f"; {advice}" if advice else "")


def kind_by_name(source: str) -> str | None:
    """For a file that could not be loaded."""
    if is_data_file(source):
        return _named("a data file", _DRAFT)
    return (
        _named("a file of Kafka settings", "give it with --kafka-config")
        if source.endswith(".properties")
        else None
    )


def kind_before_dialects(document: Any) -> str | None:
    """The kinds that our format or a dialect would otherwise take for its own."""
    if is_types_file(document):
        return _named("a file of types", "list it in a contract's `imports`")
    if not isinstance(document, Mapping) or "covenant" in document:
        return None
    if "consumer" in document or "consumes" in document:
        return _named("a consumer manifest")
    if document.keys() >= {"apiVersion", "metadata"} and document.get("kind") not in (None, "DataContract"):
        return _named("a Kubernetes manifest")
    return None


def kind_after_dialects(document: Any) -> str | None:
    """For a document that no dialect has taken."""
    listed = isinstance(document, list) and bool(document)
    first = document[0] if listed else document
    if not isinstance(first, Mapping) or first.keys() & _OF_A_CONTRACT:
        return None
    for keys, kind, advice in _BY_KEYS:
        if first.keys() >= keys:
            return _named(kind, advice)
    if listed:
        return _named("a list of records", _DRAFT)
    if first.keys() >= {"id", "version"}:
        return None
    return f"this is not a contract: it has no `covenant: 1` and no known dialect. If it is data, {_DRAFT}"
