"""Small contracts and manifests for tests of `diff`."""

from covenant_stream.contract.loading import parse_contract
from covenant_stream.evolution.manifests import parse_manifest


def contract_text(fields="a: {type: string}", model="", top="", version="1.0.0", name="c"):
    """Each part is the inside of a YAML flow mapping; the one model is `m`."""
    body = ", ".join(filter(None, [f"fields: {{{fields}}}", model]))
    return f"covenant: 1\nid: {name}\nversion: {version}\nmodels:\n  m: {{{body}}}\n{top}\n"


def contract(*parts, **named):
    return parse_contract(contract_text(*parts, **named))


def manifest_text(use="", top="", name="reader", of="c"):
    return f"consumer: 1\nid: {name}\n{top}\nconsumes:\n  - {{contract: {of}, {use}}}\n"


def manifest(*parts, **named):
    return parse_manifest(manifest_text(*parts, **named), "reader.yaml")
