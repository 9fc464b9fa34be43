"""Small manifests for tests of `diff`."""

from covenant_stream.evolution.manifests import parse_manifest


def manifest_text(use="", top="", name="reader", of="c"):
    return f"consumer: 1\nid: {name}\n{top}\nconsumes:\n  - {{contract: {of}, {use}}}\n"


def manifest(*parts, **named):
    return parse_manifest(manifest_text(*parts, **named), "reader.yaml")
