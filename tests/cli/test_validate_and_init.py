import json

import pytest

from tests.support.cli import covenant
from tests.support.contracts import contract_text

MISSPELT = """\
covenant: 1
id: orders
version: one
models:
  orders:
    fields:
      id: {type: string}
      amount:
        type: integer
        requird: true
      id: {type: uuid}
"""


def test_every_problem_is_reported_at_once_with_its_line(tmp_path):
    (tmp_path / "c.yaml").write_text(MISSPELT)
    done = covenant("validate", "c.yaml", cwd=tmp_path)
    assert done.returncode == 2
    assert done.err.splitlines() == [
        "covenant: error: c.yaml has 3 errors:",
        '  c.yaml:3: error: version: "one" is not a semantic version such as 1.2.0',
        "  c.yaml:10: error: models.orders.fields.amount.requird: "
        'unknown key "requird"; did you mean "required"?',
        '  c.yaml:11: error: models.orders.fields.id: "id" is given twice; the first is on line 7',
    ]


def test_a_lint_error_is_exit_1_and_a_warning_is_not(tmp_path):
    (tmp_path / "bad.yaml").write_text(contract_text("a: {type: integer, min: 2, max: 1}"))
    (tmp_path / "odd.yaml").write_text(contract_text("a: {type: integer, unique: true, nullable: true}"))
    assert covenant("validate", "odd.yaml", cwd=tmp_path).returncode == 0
    done = covenant("validate", "bad.yaml", "odd.yaml", "--format", "json", cwd=tmp_path)
    assert done.returncode == 1
    assert [(one["level"], one["path"], one["file"], one["line"]) for one in json.loads(done.out)] == [
        ("error", "models.m.fields.a.min", "bad.yaml", 6),
        ("warning", "models.m.fields.a.unique", "odd.yaml", 6),
    ]


@pytest.mark.parametrize(("arguments", "name"), [([], "events"), (["new/true.yaml"], "true")])
def test_the_starter_is_valid_and_never_overwrites(tmp_path, arguments, name):
    assert covenant("init", *arguments, cwd=tmp_path).returncode == 0
    done = covenant("validate", *(arguments or ["covenant.yaml"]), cwd=tmp_path)
    assert done.out == f"OK {name} v0.1.0 — no findings.\n"
    again = covenant("init", *arguments, cwd=tmp_path)
    assert (again.returncode, "exists already" in again.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["validate", "absent.yaml"], "No such file"),
        (["validte"], 'did you mean "validate"'),
        (["gate"], "--contract"),
    ],
)
def test_a_failed_run_is_exit_2_with_its_cause(arguments, message):
    done = covenant(*arguments)
    assert (done.returncode, done.err.startswith("covenant: error: "), message in done.err) == (2, True, True)


def test_a_folder_is_validated_without_its_manifests(tmp_path):
    assert "there is no contract in ." in covenant("validate", ".", cwd=tmp_path).err
    (tmp_path / "reader.yaml").write_text("consumer: 1\nid: reader\nconsumes: [{contract: other}]\n")
    (tmp_path / "good.yaml").write_text(contract_text("id: {type: string}"))
    (tmp_path / "more").mkdir()
    (tmp_path / "more/bad.yaml").write_text(contract_text("id: {type: integer, min: 2, max: 1}"))
    done = covenant("validate", ".", cwd=tmp_path)
    verdicts = [line.split()[0] for line in done.out.splitlines() if line.startswith(("OK", "FAIL"))]
    assert (done.returncode, verdicts) == (1, ["OK", "FAIL"])
    (tmp_path / "torn.yaml").write_text("covenant: [")
    done = covenant("validate", ".", cwd=tmp_path)
    assert (done.returncode, "torn.yaml" in done.err) == (2, True)
