"""The manual's commands, with the real tools, on each example contract."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from covenant_stream import load_contract
from tests.support.cli import ROOT, covenant
from tests.support.tools import unavailable

pytestmark = pytest.mark.parametrize(
    "contract", sorted(ROOT.glob("contracts/*.yaml")), ids=lambda path: path.stem
)
_COUNT_ACCEPTED = """
import sys, pydantic, record
def accepts(line):
    try:
        return bool(record.Record.model_validate_json(line))
    except pydantic.ValidationError:
        return False
print(sum(map(accepts, sys.stdin)))
"""


def programs_of(tool):
    home = Path(sys.prefix, "readers", tool)
    return home / "bin" if (home / ".done").exists() else unavailable(f"{tool} comes with `make readers`")


def run_the_manual(program, programs, contract, folder):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / "docs/exports.md").read_text())
    (script,) = (block for block in blocks if f"\n{program} " in block)
    script = script.replace("contracts/orders.yaml", str(contract))
    command = ["sh", "-ec", f'PATH="{Path(sys.executable).parent}:{programs}:$PATH"\n{script}']
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_generated_pydantic_models_take_the_clean_records(contract, tmp_path):
    programs = programs_of("datamodel-code-generator")
    run_the_manual("datamodel-codegen", programs, contract, tmp_path)
    clean = covenant("sample", "-c", contract, "--count", 100, "--seed", 1, "--clean").stdout
    command = [programs / "python", "-c", _COUNT_ACCEPTED]
    assert int(subprocess.check_output(command, input=clean + b"{}\n", cwd=tmp_path)) == 100


def test_datacontract_cli_reads_every_field(contract, tmp_path):
    said = run_the_manual("datacontract", programs_of("datacontract-cli"), contract, tmp_path)
    fields = [name for model in load_contract(contract).models.values() for name in model.fields]
    assert "is valid" in said
    assert re.findall(r'(?m)^  "?(\w+)"? ', said.partition("CREATE TABLE")[2]) == fields
