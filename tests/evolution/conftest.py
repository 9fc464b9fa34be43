import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from covenant_stream.cli import run
from tests.support.tools import require_tool


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the current folder, which is an empty one, and gives its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        return name

    return write


@pytest.fixture
def cli(capsys, write):
    def cli(*arguments):
        return Result(run(list(map(str, arguments))), *capsys.readouterr())

    return cli


@pytest.fixture
def git(write, monkeypatch):
    """Runs git in the current folder, which is a new repository."""
    program = require_tool("git")
    for name in [name for name in os.environ if name.startswith(("GIT_", "GITHUB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    identity = ["-c", "user.name=Orders team", "-c", "user.email=orders@example.com"]

    def git(*arguments):
        done = subprocess.run([program, *identity, *arguments], check=True, capture_output=True, text=True)
        return done.stdout.strip()

    git("init", "--initial-branch", "main")
    return git


@pytest.fixture
def commit(git):
    def commit(subject="Change the contracts"):
        git("add", "--all")
        git("commit", "--allow-empty", "--message", subject)
        return git("rev-parse", "HEAD")

    return commit
