"""The scripts of action.yml and the entries of .pre-commit-hooks.yaml, run in a real repository."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.cli import ROOT
from tests.support.contracts import unowned_text
from tests.support.evolution import manifest_text
from tests.support.tools import require_tool

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
HOOKS = {hook["id"]: hook for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}
RETYPED = unowned_text("a: {type: date}", version="2.0.0")
MOVED_PYTHON = f"""#!/bin/bash
[[ ":$LD_LIBRARY_PATH:" == *":$RUNNER_TEMP/python/lib:"* ]] || {{ echo "no libpython" >&2; exit 127; }}
case "$1 $2" in
  "-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
  "-m pip") cp "$0" "${{0%/*}}/covenant" ;;
  *) exec {shlex.quote(sys.executable)} -m covenant_stream "$@" ;;
esac
"""
"""Like Python in a container job, it starts only if told where its library is. It downloads nothing."""


@pytest.fixture
def run_action(git, tmp_path_factory):
    """Runs the action's scripts in a shallow clone, as a runner would."""

    def run(given):
        temp = tmp_path_factory.mktemp("runner")
        git("clone", "--depth=1", Path.cwd().as_uri(), str(temp / "work"))
        (python := temp / "python/bin/python").parent.mkdir(parents=True)
        python.write_text(MOVED_PYTHON)
        python.chmod(0o755)
        context = {f"inputs.{name}": each["default"] for name, each in ACTION["inputs"].items()} | given
        context["steps.python.outputs.python-path"] = str(python)
        files = {
            "RUNNER_TEMP": temp,
            "GITHUB_OUTPUT": temp / "output",
            "GITHUB_STEP_SUMMARY": temp / "summary",
        }
        for step in ACTION["runs"]["steps"][1:]:
            assert "${{" not in step["run"], "an input must reach a script through its environment"
            variables = {
                name: next(filter(None, map(context.get, expression.strip("${} ").split(" || "))), "")
                for name, expression in step["env"].items()
            }
            files["GITHUB_OUTPUT"].write_text("")
            command = [require_tool("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(
                command,
                cwd=temp / "work",
                env=os.environ | variables | files,
                capture_output=True,
                text=True,
                check=False,
            )
            for name, _, value in (
                line.partition("=") for line in files["GITHUB_OUTPUT"].read_text().splitlines()
            ):
                context[f"steps.{step['id']}.outputs.{name}"] = value
            if done.returncode:
                break
        report = context.get("steps.diff.outputs.report")
        done.report = report and Path(report).read_text()
        assert not report or done.report == files["GITHUB_STEP_SUMMARY"].read_text()
        return done

    return run


def test_the_action_blocks_a_pull_request_until_it_is_acknowledged(write, git, commit, run_action):
    write("contracts/c.yaml", unowned_text())
    write("our readers/r.yaml", manifest_text(top="tier: 1"))
    event = {"github.event.pull_request.base.sha": commit(), "inputs.consumers": "our readers\n"}
    git("switch", "--create", "change")
    write("contracts/c.yaml", RETYPED)
    commit()
    done = run_action(event)
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("::error file=contracts/c.yaml,line=5,")
    assert "acknowledged: 2.0.0" in done.report

    write("our readers/r.yaml", manifest_text("acknowledged: 2.0.0", "tier: 1"))
    commit()
    done = run_action(event)
    assert (done.returncode, "::error" in done.stdout, "passes" in done.report) == (0, False, True)


def test_the_action_compares_a_new_branch_with_the_default_one(write, git, commit, run_action):
    commit()
    git("switch", "--create", "change")
    write("contracts/c.yaml", unowned_text())
    commit()
    event = {"github.event.before": "0" * 40, "github.event.repository.default_branch": "main"}
    done = run_action(event)
    assert (done.returncode, "contract added" in done.report) == (0, True)

    write("contracts/c.yaml", "covenant: 1")
    commit()
    done = run_action(event)
    assert (done.returncode, '"id" is missing' in done.stderr) == (2, True)


def test_the_hooks(cli, write, commit):
    def hook(name):
        spec = HOOKS[name]
        files = (
            [str(path) for path in Path("contracts").rglob("*.*")] if spec.get("pass_filenames", True) else []
        )
        files = [
            file for file in files if re.search(spec["files"], file) and not re.search(spec["exclude"], file)
        ]
        return cli(*shlex.split(spec["entry"])[1:], *spec.get("args", ()), *files).code

    write("contracts/c.yaml", unowned_text())
    write("contracts/consumers/r.yaml", manifest_text(top="tier: 1"))
    assert (hook("covenant-validate"), hook("covenant-diff")) == (0, 0)
    commit()
    write("contracts/c.yaml", RETYPED)
    assert hook("covenant-diff") == 1
    write("contracts/d.yaml", unowned_text("a: {type: integer, min: 2, max: 1}", name="d"))
    assert hook("covenant-validate") == 1
