"""The verdicts on a few records."""

from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.engine.judge import Judge
from covenant_stream.engine.lines import Lines
from covenant_stream.unique.keys import UniqueJudge


def judged(contract, *payloads, now_ms=0, timestamps=None, **options):
    """The outcome of one batch, with a fresh window."""
    judge = UniqueJudge(Judge(contract, **options))
    payloads = [payload.encode() if isinstance(payload, str) else payload for payload in payloads]
    return judge.judge(Batch(payloads, Origins(range(len(payloads)), now_ms, timestamps=timestamps)))


def judge_lines(judge, run, first_row, now_ms):
    """The outcome, and the lines that go on."""
    lines = Lines(run, first_row, now_ms)
    outcome = judge.judge(lines)
    return outcome, lines.passing(outcome)


def violations(contract, payload):
    return [violation for verdict in judged(contract, payload).verdicts for violation in verdict.violations]


def broken(contract, payload):
    return [(violation.field, violation.rule) for violation in violations(contract, payload)]
