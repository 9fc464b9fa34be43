import pytest

from covenant_stream.engine import workload
from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.reading import MAX_VALUES, TOO_MANY_VALUES, Unreadable, read_json
from covenant_stream.engine.workload import HeavyBatchError, in_pieces
from tests.support.contracts import contract_of
from tests.support.judging import judge_lines

WIDE = contract_of(", ".join(f"f{number}: {{type: string, required: true}}" for number in range(20)))


def test_a_heavy_batch_is_judged_in_pieces_with_nothing_lost(monkeypatch):
    monkeypatch.setattr(workload, "MOST_VIOLATIONS", 100)
    judge, outcomes = Judge(WIDE), []

    def handle(rows):
        outcomes.append(
            judge.judge(Batch([b"{}" if row > 30 else b"1" for row in rows], Origins(rows, 0)), True)
        )

    in_pieces(range(60), handle, 60)
    found = [sum(len(verdict.violations) for verdict in outcome.verdicts) for outcome in outcomes]
    assert [row for outcome in outcomes for row in outcome.origins.offsets] == list(range(60))
    assert sum(found) == 31 + 29 * 20
    assert max(found) <= 100


def test_only_a_batch_that_can_be_divided_is_refused(monkeypatch):
    monkeypatch.setattr(workload, "MOST_VIOLATIONS", 10)
    judge, two = Judge(WIDE), Batch([b"{}"] * 2, Origins(range(2), 0))
    with pytest.raises(HeavyBatchError):
        judge.judge(two, divisible=True)
    assert len(judge.judge(two).verdicts) == 2
    assert len(judge.judge(Batch([b"{}"], Origins([0], 0)), divisible=True).verdicts) == 1


def test_values_are_counted_exactly_at_the_limit():
    def record(values):
        return b'{"a,[" : "{,\\",","b":[%b]}' % b",".join([b"0"] * (values - 3))

    assert len(read_json(record(MAX_VALUES))["b"]) == MAX_VALUES - 3
    assert read_json(record(MAX_VALUES + 1)) == Unreadable(TOO_MANY_VALUES)
    assert read_json(b'"%b"' % (b"," * 3 * MAX_VALUES)) == "," * 3 * MAX_VALUES


def test_the_fast_path_does_not_pass_a_record_with_too_many_values():
    judge = Judge(contract_of("a: {type: array, items: {type: integer}}"))
    judge_lines(judge, b'{"a":[0]}\n', 0, 0)
    outcome, passed = judge_lines(judge, b'{"a":[%b0]}\n' % (b"0," * MAX_VALUES), 1, 0)
    assert (outcome.verdicts[0].violations[0].message, passed) == (TOO_MANY_VALUES, b"")
