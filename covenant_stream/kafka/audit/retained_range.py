"""Finds where the stretch begins that all three topics still hold.

A validated record does not say which offset it came from, but order is kept from a raw partition to a
validated one. So what lies before the first record that both still have may have lost its counterpart.
"""

from collections.abc import Mapping

import numpy as np

from covenant_stream.kafka.audit.digests import Role
from covenant_stream.kafka.audit.spill import Rows, Spill
from covenant_stream.kafka.client.reader import Ranges

NOWHERE = 2**62

Firsts = dict[tuple[int, int], int]
"""The first offset of one side's partition that is matched in the other side's partition."""


class RetainedRange:
    """For each partition, the offset from which a raw or a validated record must have its counterpart."""

    def __init__(self, spill: Spill, raw: Ranges, valid: Ranges, by_letters: Mapping[int, int]) -> None:
        """`by_letters` is where each raw partition's dead letters are known to be complete from."""
        trimmed = any(offsets.start for ranges in (raw, valid) for offsets in ranges.values())
        raw_firsts, valid_firsts = _first_matches(spill) if trimmed else ({}, {})
        self.raw = _starts(raw, valid, raw_firsts)
        self.valid = _starts(valid, raw, valid_firsts)
        for partition, offset in by_letters.items():
            self.raw[partition] = max(self.raw[partition], offset)

    def make_earlier_optional(self, rows: Rows) -> None:
        for role, starts, optional in (
            (Role.DUE, self.raw, Role.OPTIONAL),
            (Role.OUTPUT, self.valid, Role.OPTIONAL_OUTPUT),
            (Role.LATEST, self.raw, Role.EXCUSED),
        ):
            own = np.flatnonzero(rows["role"] == role)
            rows["role"][own[rows["offset"][own] < starts[rows["partition"][own]]]] = optional


def _starts(own: Ranges, other: Ranges, firsts: Firsts) -> Rows:
    starts = np.zeros(len(own), np.int64)
    for theirs in (partition for partition, offsets in other.items() if offsets.start):
        matched = {ours: offset for (ours, partition), offset in firsts.items() if partition == theirs}
        unmatched = [theirs] if len(own) == len(other) else own
        for ours, offset in (matched or dict.fromkeys(unmatched, NOWHERE)).items():
            starts[ours] = max(starts[ours], offset)
    return starts


def _first_matches(spill: Spill) -> tuple[Firsts, Firsts]:
    """Only content that each side has exactly once shows for certain which record became which."""
    raw_firsts: Firsts = {}
    valid_firsts: Firsts = {}
    for rows in spill.buckets():
        raw = _only_once(rows[rows["role"] <= Role.PENDING])
        valid = _only_once(rows[rows["role"] == Role.OUTPUT])
        _, in_raw, in_valid = np.intersect1d(raw["digest"], valid["digest"], True, True)
        _note_firsts(raw_firsts, raw[in_raw], valid[in_valid])
        _note_firsts(valid_firsts, valid[in_valid], raw[in_raw])
    return raw_firsts, valid_firsts


def _only_once(rows: Rows) -> Rows:
    _, firsts, counts = np.unique(rows["digest"], return_index=True, return_counts=True)
    alone: Rows = rows[firsts[(counts == 1) & (rows["count"][firsts] == 1)]]
    return alone


def _note_firsts(firsts: Firsts, own: Rows, other: Rows) -> None:
    order = np.argsort(own["offset"])
    pairs = (own["partition"].astype(np.int64) << 32 | other["partition"])[order]
    for index in order[np.unique(pairs, return_index=True)[1]].tolist():
        pair = (int(own["partition"][index]), int(other["partition"][index]))
        offset = int(own["offset"][index])
        firsts[pair] = min(offset, firsts.get(pair, offset))
