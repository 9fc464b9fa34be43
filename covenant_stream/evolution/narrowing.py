"""A contract cut down to what one consumer reads."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from covenant_stream.contract.findings import ContractError
from covenant_stream.contract.model import Contract, Field, Model, Sla
from covenant_stream.contract.wording import printable, quoted
from covenant_stream.errors import CovenantError
from covenant_stream.evolution.manifests import Manifest, Use, check_manifest
from covenant_stream.evolution.paths import ANY_KEY, Keys, inside, resolve

# Stands in for a sensitive field that is not read, so that reports go on hiding what may contain it.
_UNREAD_SECRET = Field("any", nullable=True, sensitive=True)


def narrow_contract(contract: Contract, manifest: Manifest, model: str | None = None) -> Contract:
    """Only the models and fields that the manifest reads, none of them strict.

    Raises `CovenantError` if the manifest is stale, or reads nothing of the contract or of `model`.
    """
    uses = manifest.uses_of(contract.id)
    if not uses:
        raise CovenantError(f"{printable(manifest.source)} does not consume contract {quoted(contract.id)}")
    if stale := [finding for finding in check_manifest(manifest, contract) if finding.level == "error"]:
        raise ContractError(
            manifest.source, [each._replace(message=f"stale manifest: {each.message}") for each in stale]
        )
    models = {
        name: _narrow_model(whole, read)
        for name, whole in contract.models.items()
        if (read := _keys_read(whole, uses))
    }
    if model is not None and contract.model(model).name not in models:
        raise CovenantError(f"{printable(manifest.source)} reads nothing of model {quoted(model)}")
    return replace(contract, models=models)


def _keys_read(model: Model, uses: Iterable[Use]) -> set[Keys]:
    read: set[Keys] = set()
    for use in uses:
        if use.covers(model.name):
            routes = (resolve(model.root, path) for path in use.paths)
            read |= {()} if use.fields is None else {route.keys for route in routes if route.complete}
    return read


def _narrow_model(model: Model, read: set[Keys]) -> Model:
    """A term that spans fields stays only if all of them are read."""

    def is_read(path: str | None) -> bool:
        return path is None or any(inside(resolve(model.root, path).keys, keys) for keys in read)

    def reads_all_of(expr: str) -> bool:
        from covenant_stream.contract.expressions import Expression

        names = Expression(expr, model.root).reads
        return () in read or (names is not None and all(map(is_read, names)))

    timed = is_read(model.event_time)
    return replace(
        model,
        fields=_narrow(model.root, read).fields,
        strict=False,
        event_time=model.event_time if timed else None,
        sla=model.sla if timed else Sla(max_silence_ms=model.sla.max_silence_ms),
        unique_together=tuple(paths for paths in model.unique_together if all(map(is_read, paths))),
        checks=tuple(check for check in model.checks if reads_all_of(check.expr)),
        quality=tuple(threshold for threshold in model.quality if is_read(threshold.field)),
    )


def _narrow(field: Field, read: Collection[Keys]) -> Field:
    """`read` is relative to this field."""

    def child(name: str, below: Field) -> Field | None:
        if wanted := {keys[1:] for keys in read if keys[:1] in ((), (name,))}:
            return _narrow(below, wanted)
        return _UNREAD_SECRET if below.holds_sensitive() else None

    return replace(
        field,
        strict=False,
        fields={name: kept for name, below in field.fields.items() if (kept := child(name, below))},
        values=field.values and child(ANY_KEY, field.values),
        items=field.items and _narrow(field.items, read),
        one_of=tuple(_narrow(variant, read) for variant in field.one_of),
    )
