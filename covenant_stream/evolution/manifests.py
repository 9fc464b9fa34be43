"""Consumer manifests: what a consumer reads, declared in a file of its own."""

import os
from typing import NamedTuple

from covenant_stream.contract.documents import parse_document, read_source
from covenant_stream.contract.findings import ContractError, Finding
from covenant_stream.contract.parsing import parse_version
from covenant_stream.contract.sections import Section

FORMAT_VERSION = 1
MANIFEST_KEYS = ("consumer", "id", "owner", "description", "tier", "consumes")
USE_KEYS = ("contract", "model", "fields", "branching_on", "verified", "acknowledged")
TIERS = range(1, 6)


class Use(NamedTuple):
    """One entry of `consumes`."""

    contract: str
    model: str | None = None
    """None reads every model."""
    fields: tuple[str, ...] | None = None
    """None reads the whole model."""
    branching_on: tuple[str, ...] = ()
    verified: str | None = None
    acknowledged: str | None = None

    @property
    def paths(self) -> tuple[str, ...]:
        """Every field that it names: to branch on a field is to read it."""
        return tuple(dict.fromkeys((*(self.fields or ()), *self.branching_on)))

    def covers(self, model: str) -> bool:
        return self.model in (None, model)


class Manifest(NamedTuple):
    id: str
    consumes: tuple[Use, ...]
    owner: str | None = None
    description: str | None = None
    tier: int | None = None
    source: str = ""

    def uses_of(self, *contract_ids: str) -> tuple[Use, ...]:
        return tuple(use for use in self.consumes if use.contract in contract_ids)


def load_manifest(path: str | os.PathLike[str]) -> Manifest:
    return parse_manifest(read_source(path), str(path))


def parse_manifest(text: str, source: str = "<manifest>") -> Manifest:
    """Raises `ContractError` with every problem in it."""
    findings: list[Finding] = []
    top = Section(parse_document(text, source, findings), MANIFEST_KEYS, findings)
    top.require("consumer", "id", "consumes")
    if (written := top.whole("consumer")) not in (None, FORMAT_VERSION):
        top.error("consumer", f"this release reads format {FORMAT_VERSION}, not {written}")
    if top.raw.get("consumes") == []:
        top.error("consumes", "a manifest needs at least one contract")
    manifest = Manifest(
        _name(top, "id"),
        tuple(map(_parse_use, top.sections("consumes", USE_KEYS))),
        owner=top.text("owner"),
        description=top.text("description"),
        tier=top.whole("tier", TIERS[0], TIERS[-1]),
        source=source,
    )
    if findings:
        raise ContractError(source, sorted(findings, key=lambda finding: finding.line or 0))
    return manifest


def _name(section: Section, key: str) -> str:
    name = section.text(key)
    if name is not None and not name.strip():
        section.error(key, "is blank")
    return name or ""


def _parse_use(section: Section) -> Use:
    section.require("contract")
    return Use(
        _name(section, "contract"),
        model=section.text("model"),
        # An empty list must not make a consumer immune to every change.
        fields=section.texts("fields") or None,
        branching_on=section.texts("branching_on") or (),
        verified=parse_version(section, "verified"),
        acknowledged=parse_version(section, "acknowledged"),
    )
