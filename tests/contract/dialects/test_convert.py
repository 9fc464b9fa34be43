import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from covenant_stream.contract.documents import parse_document
from covenant_stream.contract.loading import load_contract, parse_contract
from covenant_stream.contract.writing import write_document
from tests.support.cli import ROOT, covenant

EXACT = '{"title": "orders", "properties": {"id": {"type": "integer", "description": "Größe\\nzwei"}}}'
PARTIAL = '{"title": "orders", "properties": {"a\\nb": {"type": "object", "$ref": "absent.json"}}}'


def test_the_output_loads_to_an_equal_contract_and_overwrites_nothing(tmp_path):
    source, out = tmp_path / "orders.json", tmp_path / "orders.yaml"
    source.write_text(EXACT, encoding="utf-8-sig")
    assert covenant("convert", source, "-o", out).returncode == 0
    assert out.read_bytes().startswith(b"covenant: 1\n")
    assert load_contract(out) == load_contract(source)
    again = covenant("convert", source, "-o", source)
    assert (again.returncode, "exists" in again.err, source.read_text("utf-8-sig")) == (2, True, EXACT)


def test_unenforced_terms_are_refused_or_listed(tmp_path):
    source = tmp_path / "orders.json"
    source.write_text(PARTIAL)
    refused, allowed = covenant("convert", source), covenant("convert", source, "--allow-unenforced")
    assert (refused.returncode, refused.out) == (2, "")
    assert r"orders.json:1: properties.a\nb.$ref: cannot be enforced" in refused.err
    assert allowed.returncode == 0
    assert allowed.out.startswith(r"# left out: properties.a\nb.$ref: ")
    assert "left out" in allowed.err
    assert parse_contract(allowed.out).models == load_contract(source, allow_unenforced=True).models


def test_our_own_format_does_not_import_the_dialects():
    script = (
        "import sys; from covenant_stream.contract.loading import load_contract;"
        "load_contract('contracts/orders.yaml');"
        "print([m for m in sys.modules if 'dialects' in m or m in ('idna', 'jsonschema_rs')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "[]"


TEXT = st.sampled_from(["", "a", "no", "1.0", "<<", "- a: b", "#\n", "\\d'", "é\u2028", "long " * 30])


@settings(max_examples=40)
@given(
    st.dictionaries(
        TEXT,
        st.recursive(
            TEXT | st.integers() | st.booleans() | st.none(),
            lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
            max_leaves=8,
        ),
        min_size=1,
    )
)
def test_a_written_document_reads_back_the_same(document):
    assert parse_document(write_document(document), "written") == document
