"""Small contracts with one model."""

from functools import partial

from covenant_stream.contract.loading import parse_contract


def contract_text(
    fields="a: {type: string}",
    model="",
    top="",
    version="1.0.0",
    *,
    name="test",
    model_name="m",
    owner="team@example.com",
):
    """`fields` and `model` are entries of YAML flow mappings; `top` is more lines."""
    head = f"covenant: 1\nid: {name}\nversion: {version}\n" + (f"owner: {owner}\n" if owner else "")
    return f"{head}models:\n  {model_name}: {{fields: {{{fields}}}, {model}}}\n{top}\n"


def contract_of(*parts, **named):
    return parse_contract(contract_text(*parts, **named))


# Its report lists every violation, so that a test can compare them all.
sampling_contract = partial(contract_of, top="policy: {sample_violations: 100000}")

# For diffs, where an owner is one more thing to change.
unowned_text = partial(contract_text, name="c", owner=None)
unowned_contract = partial(contract_of, name="c", owner=None)

orders_contract_text = partial(
    contract_text, name="orders", model_name="orders", owner="orders-team@example.com"
)
