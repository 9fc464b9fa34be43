import json
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from tests.support.cli import ROOT
from tests.support.contracts import unowned_text

FORMATS = ("human", "json", "markdown", "github")
AWKWARD = "a|b\\|c `` ` <img src=x> [l](x) **b** @team\n::error::x %0A \x1b[31m"


@pytest.fixture
def awkward(write):
    name = json.dumps(AWKWARD)
    reader = f"consumers: [{{id: {name}, owner: {name}, tier: 1}}]"
    old = unowned_text(f"{name}: {{type: string, unit: {name}}}", top=reader, name=name)
    return write("old.yaml", old), write("n,e.yaml", old.replace(f"unit: {name}", "unit: x"))


def test_users_text_stays_text_in_markdown(cli, awkward):
    tokens = MarkdownIt("commonmark").enable("table").parse(cli("diff", *awkward, "--format", "markdown").out)
    spans = [span for token in tokens for span in token.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not [span.content for span in spans if span.type == "text" and set(span.content) & set("@<|`")]
    assert sum("<img src=x> [l](x) **b** @team" in span.content for span in spans) >= 6


def test_users_text_stays_text_in_annotations_and_terminals(cli, awkward):
    lines = cli("diff", *awkward, "--format", "github").out.splitlines()
    assert len(lines) == 4
    for line in lines:
        properties = line.split("::")[1].partition(" ")[2].split(",")
        assert [each.partition("=")[0] for each in properties] == ["file", "line", "title"]
        assert properties[0] == "file=n%2Ce.yaml"
        assert "%0A" not in line
    text = cli("diff", *awkward).out
    assert "\x1b" not in text
    assert "\n::error" not in text


def test_annotations_point_at_the_term_or_at_what_held_it(cli, write):
    head = "covenant: 1\nid: c\nversion: 1.0.0\nmodels:\n  m:\n    fields:\n      a:\n        type: integer\n"
    files = write("old.yaml", head + "      b: {type: date}\n"), write("new.yaml", head + "        min: 1\n")
    starts = [
        line.partition(",title")[0] for line in cli("diff", *files, "--format", "github").out.splitlines()
    ]
    assert starts[:3] == [
        "::warning file=new.yaml,line=9",
        "::error file=new.yaml,line=6",
        "::error file=new.yaml,line=3",
    ]
    assert "::error" not in cli("diff", *files, "--format", "github", "--fail-on", "never").out


def test_a_long_report_fits_a_comment(cli, write):
    many = ", ".join(f"field_{number}: {{type: date}}" for number in range(1000))
    out = cli(
        "diff",
        write("old.yaml", unowned_text(many)),
        write("new.yaml", unowned_text()),
        "--format",
        "markdown",
    ).out
    assert len(out) < 65_536
    assert "bump the version to 2.0.0" in out
    assert "did not fit" in out


@pytest.mark.parametrize("output", FORMATS)
@pytest.mark.parametrize("marked", [0, 1])
def test_a_value_that_is_sensitive_on_either_side_is_never_shown(cli, write, output, marked):
    def side(index):
        inner = f"s: {{type: string, allowed: [SECRET{index}], pattern: SECRET{index}}}"
        terms = f"""quality: [{{field: o.s, value: SECRET{index}, max_share: 1}}],
          checks: [{{name: x, expr: "this.o.s == 'SECRET{index}'"}}]"""
        flag = "true" if index == marked else "false"
        return write(
            f"{index}.yaml",
            unowned_text(f"o: {{type: object, sensitive: {flag}, fields: {{{inner}}}}}", terms),
        )

    data = write("d.ndjson", '{"o":{"s":"SECRET0"}}\n{"o":{"s":"SECRET1"}}\n')
    done = cli("diff", side(0), side(1), "--format", output, "--against", data)
    assert (done.code, "hidden" in done.out) == (1, True)
    assert "SECRET" not in done.out + done.err


def test_a_plain_diff_loads_nothing_heavy():
    script = "import sys; from covenant_stream.cli import run; run(sys.argv[1:]); print(*sys.modules)"
    orders = ROOT / "contracts/orders.yaml"
    done = subprocess.run(
        [sys.executable, "-c", script, "diff", orders, orders], capture_output=True, text=True, check=True
    )
    assert "(no changes)" in done.stdout
    assert not {"numpy", "pyarrow", "confluent_kafka", "cel_expr_python", "subprocess"} & set(
        done.stdout.split()
    )


def test_a_breaking_change_says_when_no_consumer_is_known(cli, write, awkward):
    old = write("a.yaml", unowned_text("id: {type: string}"))
    new = write("b.yaml", unowned_text("id: {type: integer}"))
    assert "no consumers are known" in cli("diff", old, new).err
    assert cli("diff", old, old).err == cli("diff", *awkward).err == ""
