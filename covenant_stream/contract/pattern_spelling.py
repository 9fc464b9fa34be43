"""Respells an RE2 pattern so that ECMA-262, read by code points, matches the same text."""

import re

from covenant_stream.contract.pattern_syntax import (
    Anchor,
    Chars,
    Choice,
    Node,
    Ranges,
    Repeat,
    Series,
    parse_pattern,
)

_LAST_CODE_POINT = 0x10FFFF
_ESCAPE = re.compile(r"\\(?:x\{([0-9A-Fa-f]+)\}|x([0-9A-Fa-f]{2})|.)", re.DOTALL)
_COUNTS = {(0, None): "*", (1, None): "+", (0, 1): "?"}
_CONTROLS = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}


class _UnspellableError(Exception):
    pass


def to_ecma(pattern: str) -> str | None:
    r"""None if it has syntax whose meaning differs between engines, such as `(?i)`, `\b` or `\pL`."""
    tree = parse_pattern(_ESCAPE.sub(_without_hex, pattern))
    try:
        return None if tree is None else "|".join(map(_spelt, tree.options))
    except _UnspellableError:
        return None


def _without_hex(escape: re.Match[str]) -> str:
    if not (digits := escape[1] or escape[2]):
        return escape[0]
    char = chr(int(digits, 16))
    if not char.isascii():
        return char
    # A bare digit could become part of a count.
    return escape[0] if char.isalnum() else f"\\{char}"


def _spelt(node: Node) -> str:
    match node:
        case Chars(ranges):
            return _class(ranges)
        case Series(parts):
            return "".join(map(_spelt, parts))
        case Choice(options):
            return f"(?:{'|'.join(map(_spelt, options))})"
        case Repeat(body, least, most):
            count = f"{{{least}}}" if least == most else f"{{{least},{'' if most is None else most}}}"
            atom = f"(?:{_spelt(body)})" if isinstance(body, Anchor) else _spelt(body)
            return atom + _COUNTS.get((least, most), count)
        case Anchor(at_start):
            return "^" if at_start else "$"


def _class(ranges: Ranges) -> str:
    spans: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if spans and low <= spans[-1][1] + 1:
            spans[-1] = spans[-1][0], max(high, spans[-1][1])
        else:
            spans.append((low, high))
    if not spans:
        raise _UnspellableError
    if len(spans) == 1 and spans[0][0] == spans[0][1]:
        return _character(spans[0][0], r"^$\.*+?()[]{}|")
    if negated := spans[-1][1] == _LAST_CODE_POINT:
        starts = [0, *(high + 1 for _, high in spans)]
        spans = [(start, low - 1) for start, (low, _) in zip(starts, spans, strict=False) if low > start]
    members = "".join(
        ("-" if high > low + 1 else "").join(_character(code, r"\[]^-") for code in sorted({low, high}))
        for low, high in spans
    )
    return f"[{'^' * negated}{members}]" if members else r"[\s\S]"


def _character(code: int, special: str) -> str:
    char = chr(code)
    if 0xD800 <= code <= 0xDFFF:
        raise _UnspellableError
    if char in special:
        return f"\\{char}"
    # Engines have no common escape for a character past U+FFFF.
    return char if char.isprintable() or code > 0xFFFF else _CONTROLS.get(char, f"\\u{code:04x}")
