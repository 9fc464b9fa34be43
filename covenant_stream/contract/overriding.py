"""A contract under another policy than the one that it states."""

from dataclasses import replace

from covenant_stream.contract.model import BLOCK, WARN, Contract, Field, Model


def with_action(contract: Contract, action: str | None) -> Contract:
    """`block` replaces the policy. `warn` also replaces every term's own action, so that nothing blocks."""
    if action is None:
        return contract
    policy = contract.policy._replace(on_violation=action)
    if action == BLOCK:
        return replace(contract, policy=policy)
    if policy.on_unknown_model == BLOCK:
        policy = policy._replace(on_unknown_model=WARN)
    models = {name: _warning_model(model) for name, model in contract.models.items()}
    return replace(contract, policy=policy, models=models)


def _warning_model(model: Model) -> Model:
    return replace(
        model,
        fields={name: _warning(field) for name, field in model.fields.items()},
        checks=tuple(check._replace(on_violation=None) for check in model.checks),
        key=model.key and _warning(model.key),
        header_fields=tuple((name, _warning(field)) for name, field in model.header_fields),
        tombstones=WARN if model.tombstones == BLOCK else model.tombstones,
    )


def _warning(field: Field) -> Field:
    return replace(
        field,
        on_violation=None,
        fields={name: _warning(child) for name, child in field.fields.items()},
        items=field.items and _warning(field.items),
        values=field.values and _warning(field.values),
        one_of=tuple(map(_warning, field.one_of)),
    )
