import random

import pytest

from covenant_stream.contract.patterns import compile_re2, searcher
from tests.fuzz import generate
from tests.support.contracts import contract_of
from tests.support.judging import broken


def test_the_quick_search_agrees_with_re2():
    chance, compared = random.Random(3), 0
    odd = [
        "[a-]",
        r"[\d-z]",
        "[^]a]",
        "a{,2}",
        "a{02}",
        "[[:alpha:]]",
        "(?i)a",
        r"\Aa\z",
        "(a|)+$",
        "$^",
        "()",
        "a|",
        "a}",
    ]
    for number in range(1500):
        pattern, sample = (odd[number], lambda: "a") if number < len(odd) else generate.pattern(chance)
        found = searcher(pattern)
        for _ in range(20):
            text = (
                chance.choice(["", generate.any_text(chance)])
                + sample()
                + chance.choice(["", "\n", "\v", "-"])
            )
            if found.quick and len(text) <= found.quick_up_to:
                compared += 1
                assert bool(found.quick(text)) == bool(compile_re2(pattern).search(text.encode())), (
                    pattern,
                    text,
                )
    assert compared > 10_000


@pytest.mark.parametrize(
    "pattern", [r"^(\w+\s?)+$", "^(a|aa)*$", "(a*)*b", "a*a*a*a*a*a*b", "(a?){30}a{30}b"]
)
def test_a_pattern_that_backtracks_is_left_to_re2(pattern):
    assert searcher(pattern).quick_up_to < 40
    contract = contract_of(f"a: {{type: string, pattern: '{pattern}'}}")
    assert broken(contract, '{"a":"' + "a" * 40 + '!"}') == [("a", "pattern")]


@pytest.mark.parametrize(
    ("pattern", "text"), [("^[a-z]+$", r"abc\n"), (r"\d", "٣"), (r"\w", "é"), (r"\s", r"\u00a0")]
)
def test_patterns_mean_what_they_mean_in_re2(pattern, text):
    contract = contract_of(f"a: {{type: string, pattern: '{pattern}'}}")
    assert broken(contract, f'{{"a":"{text}"}}') == [("a", "pattern")]
