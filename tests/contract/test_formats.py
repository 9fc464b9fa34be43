import ipaddress
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covenant_stream.contract.formats import FORMATS
from covenant_stream.contract.patterns import compile_re2
from covenant_stream.contract.types import FIELD_TYPES
from tests.support.format_differences import DIFFERENCES

ASCII = "".join(map(chr, range(128)))
EXACT = {
    "date": "date",
    "uuid": "uuid",
    "ipv4": "ipv4",
    "ipv6": "ipv6",
    "hostname": "hostname",
    "duration": "duration",
    "rfc3339_timestamp": "date-time",
    "rfc3339_time": "time",
    "rfc3986_uri": "uri",
    "rfc5321_email": "email",
}
LOOSER = {"timestamp": "date-time", "time": "time", "uri": "uri", "email": "email"}


def accepts(name, text):
    return bool(FORMATS[name].tester()(text) if name in FORMATS else FIELD_TYPES[name].takes(text))


@pytest.mark.parametrize(("name", "suite"), (EXACT | LOOSER).items())
def test_the_suite_agrees_but_for_the_documented_differences(corpus, name, suite):
    groups = json.loads((corpus / f"formats/optional/format/{suite}.json").read_bytes())
    cases = [case for group in groups for case in group["tests"] if isinstance(case["data"], str)]
    assert len(cases) > 20
    differing = {
        (case["data"], not case["valid"]) for case in cases if accepts(name, case["data"]) != case["valid"]
    }
    assert differing == {(text, row.ours) for row in DIFFERENCES if row.name == name for text in row.texts}


@pytest.mark.parametrize("name", FORMATS)
def test_the_examples_hold_and_the_valid_one_is_sure(name):
    form = FORMATS[name]
    assert accepts(name, form.valid)
    assert not accepts(name, form.invalid)
    assert compile_re2(form.sure_pattern).fullmatch(form.valid.encode())


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=40)
@given(data=st.data())
def test_every_match_of_the_sure_pattern_is_valid(name, data):
    text = data.draw(st.from_regex(FORMATS[name].sure_pattern, fullmatch=True, alphabet=ASCII))
    assert compile_re2(FORMATS[name].sure_pattern).fullmatch(text.encode())
    assert accepts(name, text)


def test_the_sure_hostname_stops_short_of_the_limits():
    sure = compile_re2(FORMATS["hostname"].sure_pattern).fullmatch
    names = [
        ".".join([first * size] * count) for first in "ax" for size in range(1, 66) for count in range(1, 9)
    ]
    names += ["xn--x", "XN--X", "a.xn--x.b"]
    assert [name for name in names if sure(name.encode()) and not accepts("hostname", name)] == []


def test_ipv6_agrees_with_the_standard_library_on_every_layout():
    def valid(text):
        try:
            return bool(ipaddress.IPv6Address(text).packed)
        except ValueError:
            return False

    for before in range(10):
        for after in range(10):
            for joint in (":", "::"):
                for tail in ([], ["192.0.2.1"]):
                    text = ":".join(["a"] * before) + joint + ":".join(["b"] * after + tail)
                    assert accepts("ipv6", text) == valid(text), text


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        *(
            (text, True)
            for text in ("", "abc", "/a/b", "//example.com/a", "#top", "?a=1", "./a:b", "urn:a:b")
        ),
        *((text, False) for text in (":a", "1a:b", "\\\\share", "#a#b", "/é", "/%g0", "//[::1", "/a\n")),
    ],
)
def test_uri_references(text, valid):
    assert accepts("rfc3986_uri_reference", text) == valid


@pytest.mark.parametrize("name", FORMATS)
def test_long_near_misses_are_refused_without_backtracking(name):
    # Quadratic work on any of these would outlast the suite's timeout.
    valid = FORMATS[name].valid
    for filler in ("1", "a.", "a-", ":", "@"):
        for at in (0, 1, len(valid) // 2, len(valid) - 1):
            assert not accepts(name, valid[:at] + filler * 200_000 + " ")
