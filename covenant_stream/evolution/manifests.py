"""Consumer manifests: what a consumer reads, in a file of its own, and whether a contract still has it."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from covenant_stream.contract.documents import parse_document, read_source
from covenant_stream.contract.files import Reader
from covenant_stream.contract.findings import ContractError, Finding
from covenant_stream.contract.model import Contract, Model
from covenant_stream.contract.parsing import parse_version
from covenant_stream.contract.sections import Section
from covenant_stream.contract.wording import VALUE_LIMIT, quoted, suggestion
from covenant_stream.evolution.paths import readable, resolve
from covenant_stream.evolution.versions import compare, has_outgrown

FORMAT_VERSION = 1
MANIFEST_KEYS = ("consumer", "id", "owner", "description", "tier", "consumes")
USE_KEYS = ("contract", "model", "fields", "branching_on", "verified", "acknowledged", "schema", "tool")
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
    schema: str | None = None
    """The consumer's own JSON Schema or tool definitions: a file, named from the manifest's folder."""
    tool: str | None = None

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
    read: Reader | None = None
    """Reads the files that it names, if those are not on disk."""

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
    if "tool" in section:
        section.require("schema")
    return Use(
        _name(section, "contract"),
        model=section.text("model"),
        # An empty list must not make a consumer immune to every change.
        fields=section.texts("fields") or None,
        branching_on=section.texts("branching_on") or (),
        verified=parse_version(section, "verified"),
        acknowledged=parse_version(section, "acknowledged"),
        schema=section.text("schema"),
        tool=section.text("tool"),
    )


def check_manifest(manifest: Manifest, contract: Contract) -> list[Finding]:
    """The manifest is stale if any finding is an error."""
    return [
        finding
        for index, use in enumerate(manifest.consumes)
        if use.contract == contract.id
        for finding in _check_use(use, contract, f"consumes[{index}]")
    ]


def _check_use(use: Use, contract: Contract, at: str) -> Iterator[Finding]:
    yield from _check_pin(use.verified, contract.version, f"{at}.verified")
    yield from _unknown_names(use, [contract], at)
    for key, paths in (("fields", use.fields or ()), ("branching_on", use.branching_on)):
        for path, times in Counter(paths).items():
            if times > 1:
                yield Finding("warning", f"{at}.{key}", f"{quoted(path)} is listed {times} times")
    for model in (model for model in contract.models.values() if use.covers(model.name)):
        for label, note in _deprecated(use, model).items():
            reason = "" if note is True else f": {note}"
            yield Finding("warning", f"{at}.fields", f"{quoted(label)} is deprecated{reason}")


def unknown_names(manifest: Manifest, contract_id: str, known: Sequence[Contract]) -> Iterator[Finding]:
    """Where a manifest misspells a contract's id, or names a model or field that no `known` version has."""
    versions = [each for each in known if each.id == contract_id]
    for index, use in enumerate(manifest.consumes):
        if use.contract == contract_id:
            yield from _unknown_names(use, versions, f"consumes[{index}]")
    yield from misspelt_ids(manifest, contract_id, known)


def misspelt_ids(manifest: Manifest, contract_id: str, known: Sequence[Contract]) -> Iterator[Finding]:
    """A manifest that also spells the id right means another contract."""
    for index, use in enumerate(() if manifest.uses_of(contract_id) else manifest.consumes):
        if _is_misspelling(use.contract, contract_id) and all(use.contract != each.id for each in known):
            message = (
                f"contract {quoted(use.contract)} is not known here; did you mean {quoted(contract_id)}?"
            )
            yield Finding("error", f"consumes[{index}].contract", message)


def _unknown_names(use: Use, versions: Sequence[Contract], at: str) -> Iterator[Finding]:
    roots = [readable(each, name) for each in versions for name in each.models if use.covers(name)]
    if not roots:
        hint = suggestion(use.model or "", (name for each in versions for name in each.models))
        yield Finding("error", f"{at}.model", f"the contract has no model {quoted(use.model)}{hint}")
        return
    for key, paths in (("fields", use.fields or ()), ("branching_on", use.branching_on)):
        for path in dict.fromkeys(paths):
            if not any(resolve(root, path).complete for root in roots):
                hint = suggestion(path, (label for root in roots for label, _ in root.walk()))
                yield Finding("error", f"{at}.{key}", f"the contract has no field {quoted(path)}{hint}")


def _is_misspelling(written: str, meant: str) -> bool:
    """It differs in case, in punctuation, or by one slip in a word. `v2` for `v1` is no slip."""
    ours, theirs = (re.findall(r"[^\W_]+", each.casefold()) for each in (written, meant))
    if "".join(ours) == "".join(theirs):
        return True
    differing = [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]]
    if len(ours) != len(theirs) or len(differing) != 1:
        return False
    words = [word[:VALUE_LIMIT] for word in differing[0]]
    # Two words are one slip apart if they match once each has lost at most one letter.
    one, other = ({word, *(word[:at] + word[at + 1 :] for at in range(len(word)))} for word in words)
    return all(word.isalpha() and len(word) > 2 for word in words) and not one.isdisjoint(other)


def _deprecated(use: Use, model: Model) -> dict[str, bool | str]:
    """The notes on what is read: on a declared path, its parents and its children."""
    notes: dict[str, bool | str] = {}
    for path in model.fields if use.fields is None else use.paths:
        route = resolve(model.root, path)
        if route.complete:
            met = [*((path, field) for field in route.fields), *route.fields[-1].walk(path)]
            notes |= {label: field.deprecated for label, field in met if field.deprecated}
    return notes


def _check_pin(pin: str | None, version: str, at: str) -> Iterator[Finding]:
    if pin is None or not (order := compare(pin, version)):
        return
    if has_outgrown(pin, version):
        advice = "review the changes, then update `verified`"
        yield Finding("error", at, f"verified against {pin}, but {version} may break it; {advice}")
    else:
        state = "has moved on to" if order < 0 else "is only at"
        yield Finding("warning", at, f"verified against {pin}, and the contract {state} {version}")
