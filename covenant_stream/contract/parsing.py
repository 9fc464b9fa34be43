"""Reads and lints a `covenant: 1` document."""

from collections.abc import Mapping
from typing import Any

import semver

from covenant_stream.contract.findings import Finding
from covenant_stream.contract.model import BLOCK, WARN, Contract, InlineConsumer, Model, Policy, UniqueWindow
from covenant_stream.contract.model_parsing import MODEL_KEYS, parse_model
from covenant_stream.contract.sections import Section
from covenant_stream.contract.wording import quoted, suggestion

FORMAT_VERSION = 1
CONTRACT_KEYS = (
    "covenant",
    "id",
    "version",
    "name",
    "owner",
    "escalation",
    "description",
    "models",
    "consumers",
    "policy",
)
POLICY_KEYS = ("on_violation", "max_violations", "sample_violations", "unique_window", "quality_window")
WINDOW_KEYS = ("duration", "max_keys")
CONSUMER_KEYS = ("id", "owner", "description", "tier", "model", "fields", "branching_on", "verified")
MAX_WINDOW_KEYS = 1_000_000_000


def contract_from_document(document: Any, findings: list[Finding]) -> Contract:
    """Notes every problem in `findings`. The contract must not be enforced if any is an error."""
    top = Section(document, CONTRACT_KEYS, findings)
    top.require("covenant", "id", "version", "models")
    if (written := top.whole("covenant")) not in (None, FORMAT_VERSION):
        top.error("covenant", f"this release reads format {FORMAT_VERSION}, not {written}")
    contract_id = top.text("id")
    if contract_id is not None and not contract_id.strip():
        top.error("id", "the id is blank")
    owner = top.text("owner")
    if top.is_mapping and not (owner or "").strip():
        top.warning("owner", "no owner, so nobody is named when this contract is broken")
    listed = top.section("models", None)
    if top.raw.get("models") == {}:
        top.error("models", "a contract needs at least one model")
    models = {name: parse_model(name, listed.section(name, MODEL_KEYS)) for name in listed.raw}
    return Contract(
        contract_id or "",
        parse_version(top, "version") or "",
        models,
        name=top.text("name"),
        owner=owner,
        escalation=top.text("escalation"),
        description=top.text("description"),
        policy=_parse_policy(top.section("policy", POLICY_KEYS)),
        consumers=tuple(_parse_consumer(entry, models) for entry in top.sections("consumers", CONSUMER_KEYS)),
        lines=top.lines,
    )


def parse_version(section: Section, key: str) -> str | None:
    version = section.text(key)
    if version is not None and not (len(version) <= 256 and semver.Version.is_valid(version)):
        section.error(key, f"{quoted(version)} is not a semantic version such as 1.2.0")
        return None
    return version


def _parse_policy(section: Section) -> Policy:
    default = Policy()
    window = section.section("unique_window", WINDOW_KEYS)
    samples = section.whole("sample_violations")
    return Policy(
        on_violation=section.choice("on_violation", (BLOCK, WARN)) or default.on_violation,
        max_violations=section.whole("max_violations") or 0,
        sample_violations=default.sample_violations if samples is None else samples,
        unique_window=UniqueWindow(
            window.duration("duration") or default.unique_window.duration_ms,
            window.whole("max_keys", 1, MAX_WINDOW_KEYS) or default.unique_window.max_keys,
        ),
        quality_window_ms=section.duration("quality_window") or default.quality_window_ms,
    )


def _parse_consumer(section: Section, models: Mapping[str, Model]) -> InlineConsumer:
    section.require("id")
    consumer = InlineConsumer(
        section.text("id") or "",
        owner=section.text("owner"),
        description=section.text("description"),
        tier=section.whole("tier", 1, 5),
        model=section.text("model"),
        fields=section.texts("fields"),
        branching_on=section.texts("branching_on") or (),
        verified=parse_version(section, "verified"),
    )
    if consumer.model is not None and consumer.model not in models:
        section.error(
            "model", f"there is no model {quoted(consumer.model)}{suggestion(consumer.model, models)}"
        )
    read = [model for model in models.values() if consumer.model in (None, model.name)]
    labels = {label for model in read for label, _ in model.root.walk()}
    labels |= {label.replace("[]", "") for label in labels}
    # Only a warning: a diff must be able to load the change that removes a field which is still read.
    for key, paths in (("fields", consumer.fields or ()), ("branching_on", consumer.branching_on)):
        for path in paths:
            if path not in labels:
                section.warning(key, f"there is no field {quoted(path)}{suggestion(path, labels)}")
    return consumer
