import traceback

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from covenant_stream import CovenantError, Validator, check
from tests.support.cli import covenant
from tests.support.contracts import contract_of, contract_text


@pytest.mark.parametrize(
    ("field", "value", "passes"),
    [
        ("string", pd.NaT, False),
        ("timestamp, nullable: true", pd.NaT, True),
        ("integer, nullable: true", pd.NA, True),
        ("timestamp, nullable: true", np.datetime64("NaT", "ns"), True),
        ("timestamp", np.datetime64("2024-01-01T00:00:00", "ns"), True),
        ("integer", np.datetime64("2024-01-01T00:00:00", "ns"), False),
        ("float, max: 0.1", np.float32(0.1), True),
        ("array, items: {type: float, max: 0.1}", np.array([0.1], np.float32), True),
    ],
)
def test_values_of_pandas_and_numpy_are_judged_as_their_columns_are(field, value, passes):
    assert Validator(contract_of(f"a: {{type: {field}}}")).judge({"a": value}).passed == passes


@pytest.mark.parametrize("values", [[1, "SEC" + "RET"], [1, 2**70]])
def test_a_frame_that_arrow_cannot_hold_is_a_clear_error_that_shows_no_value(values):
    with pytest.raises(CovenantError, match="cannot read it as Arrow data") as raised:
        check(pd.DataFrame({"a": values}), contract_of("a: {type: integer, sensitive: true}"))
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))


def test_the_keys_of_a_sensitive_column_are_not_shown_in_its_type():
    report = check(pa.table({"a": [{"SECRET": 1}]}), contract_of("a: {type: integer, sensitive: true}"))
    assert ("is struct," in str(report), "SECRET" in str(report)) == (True, False)


def test_an_oversized_line_does_not_fail_a_check_under_warn(save):
    contract = contract_of("a: {type: string}", top="policy: {on_violation: warn}")
    report = check(save("big.ndjson", b'{"a":"%b"}\n' % (b"x" * 2**24)), contract)
    assert (report.status, report.violations) == ("warn", 1)


def test_a_first_line_cut_after_a_comma_is_one_bad_row(save):
    report = check(save("cut.json", '{"a":1,\n{"a":1}\n'), contract_of("a: {type: integer}"))
    assert (report.rows, report.violations) == (2, 1)


def test_the_junit_file_cannot_be_an_input(save):
    data, contract = save("a.ndjson", "{}\n"), save("c.yaml", contract_text("a: {type: integer}"))
    done = covenant("check", data, "-c", contract, "--junit", data)
    assert (done.returncode, "same file" in done.err, data.read_text()) == (2, True, "{}\n")
