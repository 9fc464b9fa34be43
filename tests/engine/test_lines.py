import hashlib
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from covenant_stream.engine.lines import LineSplitter


@given(
    st.lists(st.sampled_from([b"a", b"\n", b"\r\n", b"\r", b"\xef\xbb\xbf"])).map(b"".join), st.integers(1, 9)
)
def test_how_the_input_is_cut_makes_no_difference(data, size):
    splitter = LineSplitter()
    runs = [run for at in range(0, len(data), size) for run in splitter.feed(data[at : at + size])]
    ended = data + b"\n" if data and not data.endswith(b"\n") else data
    assert b"".join(runs + splitter.finish()) == ended.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def test_an_oversized_line_is_not_held():
    splitter, piece = LineSplitter(), b"x" * 2**20
    tracemalloc.start()
    runs = [run for data in [b"a\n", *[piece] * 100, b"y\nb\n"] for run in splitter.feed(data)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    before, oversized, after = runs
    assert (before, after, oversized.size) == (b"a\n", b"b\n", 100 * 2**20 + 1)
    assert oversized.sha256 == hashlib.sha256(piece * 100 + b"y").hexdigest()
    assert peak < 24 * 2**20
