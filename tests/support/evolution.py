"""Small manifests for tests of `diff`."""

import yaml

from covenant_stream.contract.loading import parse_contract
from covenant_stream.evolution.manifests import parse_manifest


def manifest_text(use="", top="", name="reader", of="c"):
    return f"consumer: 1\nid: {name}\n{top}\nconsumes:\n  - {{contract: {of}, {use}}}\n"


def manifest(*parts, **named):
    return parse_manifest(manifest_text(*parts, **named), "reader.yaml")


def topic_text(types, unknown="block", fields="a: {type: string, required: true}"):
    """`types` gives each model's `when`, as in `m: x, n: [y, z]`. The field `type` selects."""
    models = {
        name: {"when": when, "fields": yaml.safe_load(f"{{{fields}}}")}
        for name, when in yaml.safe_load(f"{{{types}}}").items()
    }
    head = {"covenant": 1, "id": "c", "version": "1.0.0", "select": {"field": "type"}}
    return yaml.safe_dump(head | {"models": models, "policy": {"on_unknown_model": unknown}})


def topic(*parts, **named):
    return parse_contract(topic_text(*parts, **named))
