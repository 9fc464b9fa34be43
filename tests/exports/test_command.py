from markdown_it import MarkdownIt

from covenant_stream import load_contract
from covenant_stream.exports import export
from tests.support.cli import ROOT, covenant
from tests.support.contracts import contract_of

PAYMENTS = ROOT / "contracts/payments.yaml"


def test_what_is_left_out_is_said_twice():
    done = covenant("convert", PAYMENTS, "--to", "json-schema")
    assert done.returncode == 0
    assert all("left out: models.captured.checks" in text for text in (done.out, done.err))


def test_markdown_shows_every_term_as_text():
    assert export(load_contract(PAYMENTS), "markdown").left_out == []
    contract = contract_of("'a|<b>': {type: string, description: '`<b>x</b> [a](b)'}")
    page = MarkdownIt().enable("table").render(export(contract, "markdown").text)
    assert "<code>a|&lt;b&gt;</code>" in page and "<b>" not in page and "<a" not in page
