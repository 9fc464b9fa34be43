"""Adds a batch's claims to the log: record by record when they are few, otherwise as arrays."""

from collections.abc import Sequence

import numpy as np

from covenant_stream.unique.claim_log import ClaimLog
from covenant_stream.unique.duplicates import DuplicateFinder
from covenant_stream.unique.fingerprints import (
    FEW_KEYS,
    LANE_BITS,
    ClaimRow,
    ClaimRows,
    Ints,
    Mask,
    as_array,
    batch_keys,
    keys_by_record,
    lane_of,
)
from covenant_stream.unique.window import Claims, Duplicate


def stage(
    log: ClaimLog,
    claims: Claims,
    times: Sequence[int] | None,
    duration_ms: int | None,
    hidden: dict[int, int],
) -> list[Duplicate]:
    """With no `duration_ms`, time plays no part and a blocked record claims its keys too."""
    finder = DuplicateFinder(log, claims, duration_ms, hidden)
    now_ms = 0 if duration_ms is None else claims.origins.now_ms
    if sum(len(column.indexes) for column in claims.columns) <= FEW_KEYS:
        for row in _settle_few(finder, claims, times, now_ms):
            log.append(row)
    else:
        rows, records, adds = _settle_many(log, finder, claims, times, now_ms)
        silent = [*claims.releasing]
        silent += claims.barred if duration_ms is not None else set(claims.barred) & set(claims.replacing)
        if silent:
            adds &= ~_among(records, silent, claims)
        log.extend(rows if adds.all() else rows.select(adds))
    for marker in finder.markers:
        log.append(marker)
    return finder.duplicates


def _settle_few(
    finder: DuplicateFinder, claims: Claims, times: Sequence[int] | None, now_ms: int
) -> list[ClaimRow]:
    partitions, rows = claims.origins.partitions, []
    for record, keys in keys_by_record(claims).items():
        lane = 0 if partitions is None else lane_of(partitions[record])
        stamp = (now_ms if times is None else times[record]) << LANE_BITS | lane
        offset = claims.origins.offsets[record]
        adds = finder.settle(record, keys, stamp, offset)
        rows += [(*key[1], stamp, offset) for key, added in zip(keys, adds, strict=True) if added]
    return rows


def _settle_many(
    log: ClaimLog, finder: DuplicateFinder, claims: Claims, times: Sequence[int] | None, now_ms: int
) -> tuple[ClaimRows, Ints, Mask]:
    """Every key as a claim, its record, and whether collisions allow it."""
    keys = batch_keys(claims)
    records, origins = keys.records, claims.origins
    if times is None:
        stamps = np.full(len(records), now_ms << LANE_BITS, np.int64)
    else:
        stamps = as_array(times).take(records) << LANE_BITS
    if origins.partitions is not None:
        partitions = as_array(origins.partitions).take(records)
        lane_of(int(partitions.max()))
        stamps |= partitions + 1
    rows = ClaimRows(keys.low, keys.high, stamps, as_array(origins.offsets).take(records))
    adds = np.ones(len(records), np.bool_)
    contested = _contested(log, keys.low)
    if contested.any():
        # A record's keys stand or fall together, so one contested key brings the others along.
        contested = _among(records, records[contested], claims)
        stamp_of, offset_of = stamps[contested].tolist(), rows.offsets[contested].tolist()
        settled: list[bool] = []
        for record, its_keys in keys.by_record(contested).items():
            settled += finder.settle(record, its_keys, stamp_of[len(settled)], offset_of[len(settled)])
        adds[contested] = settled
    return rows, records, adds


def _contested(log: ClaimLog, low: Ints) -> Mask:
    """Keys that may be in the log already, or in the batch more than once."""
    contested = log.may_hold(low)
    ordered = np.sort(low)
    repeats = ordered[1:] == ordered[:-1]
    if repeats.any():
        order = low.argsort()
        contested[order[1:][repeats]] = True
        contested[order[:-1][repeats]] = True
    return contested


def _among(records: Ints, chosen: Ints | list[int], claims: Claims) -> Mask:
    marked = np.zeros(len(claims.origins.offsets), np.bool_)
    marked[chosen] = True
    return marked.take(records)
