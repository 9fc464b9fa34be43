import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_readmes_commands_run(kafka, tmp_path):
    shutil.copytree(ROOT / "contracts", tmp_path / "contracts")
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", PAGES[0].read_text())).replace("\\\n", "")
    script = script.replace("localhost:9092", kafka.address).replace(
        "covenant worker", "covenant worker --exit-at-end --http off"
    )
    script = re.sub(r"(--(?:to|from|dlq-topic)) orders", rf"\1 {tmp_path.name}-{kafka.topic()}", script)
    codes = {}
    for line in re.findall(r"(?m)^covenant .*", script):
        command = f'PATH="{Path(sys.executable).parent}:$PATH"; {line}'
        done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=False)
        codes[line.split()[1]] = done.returncode
        assert done.returncode < 2, done.stderr
    assert codes == {"sample": 0, "gate": 1, "dlq": 0, "worker": 0, "infer": 0, "check": 1, "diff": 1}
