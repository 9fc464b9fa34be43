"""Whether what a manifest declares still holds in a contract."""

from collections import Counter
from collections.abc import Iterator

from covenant_stream.contract.findings import Finding
from covenant_stream.contract.model import Contract, Model
from covenant_stream.contract.wording import quoted, suggestion
from covenant_stream.evolution.manifests import Manifest, Use
from covenant_stream.evolution.paths import resolve
from covenant_stream.evolution.versions import compare, has_outgrown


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
    models = [model for model in contract.models.values() if use.covers(model.name)]
    if not models:
        hint = suggestion(use.model or "", contract.models)
        yield Finding("error", f"{at}.model", f"the contract has no model {quoted(use.model)}{hint}")
        return
    for key, paths in (("fields", use.fields or ()), ("branching_on", use.branching_on)):
        for path, times in Counter(paths).items():
            if times > 1:
                yield Finding("warning", f"{at}.{key}", f"{quoted(path)} is listed {times} times")
            if not any(resolve(model.root, path).complete for model in models):
                hint = suggestion(path, (label for model in models for label, _ in model.root.walk()))
                yield Finding("error", f"{at}.{key}", f"the contract has no field {quoted(path)}{hint}")
    for model in models:
        for label, note in _deprecated(use, model).items():
            reason = "" if note is True else f": {note}"
            yield Finding("warning", f"{at}.fields", f"{quoted(label)} is deprecated{reason}")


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
