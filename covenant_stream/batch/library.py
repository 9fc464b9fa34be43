"""The library's check of whole data sets."""

from datetime import datetime
from typing import Any

from covenant_stream.batch.checking import check_source
from covenant_stream.batch.source import ReadOptions
from covenant_stream.contract.model import Contract
from covenant_stream.contract.values import epoch_ms
from covenant_stream.engine.natives import json_value
from covenant_stream.engine.report import Report


def check(
    data: Any,
    contract: Contract,
    model: str | None = None,
    *,
    data_format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    skip_rows: int | None = None,
    decimal_comma: bool | None = None,
    catalog: str | None = None,
    snapshot: int | None = None,
    now: datetime | None = None,
) -> Report:
    """Check one file, Iceberg table, data frame or iterable of records, as `covenant check` does.

    A data frame is anything with `__arrow_c_stream__`. Raises `CovenantError` if the data cannot be read.
    `now` is as `--now`; without a zone it is taken as UTC.
    """
    options = ReadOptions(data_format, encoding, delimiter, skip_rows, decimal_comma, catalog, snapshot)
    return check_source(
        data, contract, model, options, now_ms=None if now is None else epoch_ms(json_value(now))
    )


def assert_conforms(data: Any, contract: Contract, model: str | None = None, **reading: Any) -> None:
    """For tests: raises `AssertionError`, with the report as its text, unless `check` passes."""
    __tracebackhide__ = True  # So that pytest points at the caller.
    report = check(data, contract, model, **reading)
    if not report.passed:
        raise AssertionError(str(report))
