"""RE2 expressions, over bytes, for pieces of JSON. None matches a line break or anything that is not JSON.

`None` stands for an expression that matches nothing.
"""

import re
from collections.abc import Iterable

from covenant_stream.contract.integer_patterns import either
from covenant_stream.contract.pattern_syntax import Anchor, Chars, Choice, Node, Repeat, Series
from covenant_stream.engine.fast.automaton_size import stays_small

_HEX = "[0-9a-fA-F]"
_TAIL = r"[\x80-\xbf]"
_PLAIN_CODES = frozenset(range(0x20, 0x80)) - {ord('"'), ord("\\")}
PLAIN = r"[ !#-\[\]-\x7f]"
# Well-formed UTF-8 only: no overlong forms, no surrogates, nothing past U+10FFFF.
WIDE = (
    rf"[\xc2-\xdf]{_TAIL}"
    rf"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef]{_TAIL}|\xed[\x80-\x9f]){_TAIL}"
    rf"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3]{_TAIL}|\xf4[\x80-\x8f]){_TAIL}{_TAIL}"
)
_SURROGATE_PAIR_START = rf"[dD][89abAB]{_HEX}{_HEX}\\u[dD][c-fC-F]"
_ESCAPE = rf'\\(?:["\\/bfnrt]|u(?:[0-9a-cefA-CEF]{_HEX}|[dD][0-7]|{_SURROGATE_PAIR_START}){_HEX}{_HEX})'
UNESCAPED_CHARACTER = f"(?:{PLAIN}|{WIDE})"
CHARACTER = f"(?:{PLAIN}|{WIDE}|{_ESCAPE})"
"""Exactly one code point of a string, however it is spelt."""
STRING = f'"{CHARACTER}*"'
NUMBER = r"-?(?:0|[1-9][0-9]{0,24})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"
"""Too short to overflow a double."""
SCALAR = f"{STRING}|{NUMBER}|true|false"
COMMA = " *, *"
COLON = " *: *"


def expanded_size(expression: str) -> int:
    """Roughly what RE2 makes of an expression, in which a counted repeat is so many copies."""
    sizes = [0]
    last = 0
    for token in re.finditer(r"\(\?:|\)|\{(\d+),?(\d*)\}|\[(?:\\.|[^\]])*\]|\\x..|\\.|.", expression):
        if token[0] == "(?:":
            sizes.append(0)
            continue
        if token[0] == ")":
            last = sizes.pop()
        elif token[1]:
            last *= max(int(token[2] or token[1]), 1) - 1
        else:
            last = 1
        sizes[-1] += last
    return sizes[0]


def literal(data: bytes) -> str:
    return "".join(chr(byte) if chr(byte).isalnum() and byte < 0x80 else f"\\x{byte:02x}" for byte in data)


def listed(
    opening: str, element: str | None, closing: str, least: int = 0, most: int | None = None
) -> str | None:
    """Elements between brackets, separated by commas."""
    empty = f"{opening} *{closing}" if least == 0 else None
    if element is None or most == 0:
        return empty
    more = f"{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"
    return either([f"{opening} *{element}(?:{COMMA}{element}){more} *{closing}", empty])


def _one_of(codes: Iterable[int]) -> str | None:
    spans: list[list[int]] = []
    for code in sorted(codes):
        if spans and spans[-1][1] == code - 1:
            spans[-1][1] = code
        else:
            spans.append([code, code])
    return "[" + "".join(f"\\x{low:02x}-\\x{high:02x}" for low, high in spans) + "]" if spans else None


def other_key(names: Iterable[str]) -> str:
    """A key that is none of these. It is plain ASCII with no escapes, so it cannot be one in disguise."""
    taken = {name for name in names if _PLAIN_CODES.issuperset(map(ord, name))}
    prefixes = {name[:length] for name in taken for length in range(len(name) + 1)} | {""}
    stopping = [literal(prefix.encode()) for prefix in sorted(prefixes - taken)]
    leaving = []
    for prefix in sorted(prefixes):
        if turn := _one_of(code for code in _PLAIN_CODES if prefix + chr(code) not in prefixes):
            leaving.append(literal(prefix.encode()) + turn)
    left = either(leaving)
    return f'"{either([*stopping, left and f"{left}{PLAIN}*"])}"'


def string_matching(tree: Choice, escapes: bool) -> str | None:
    """Strings in which a contract's pattern is sure to be found.

    Each of the pattern's characters stands for whole code points, so it cannot match inside an escape or
    run across the closing quote.
    """
    rest = f"{CHARACTER if escapes else UNESCAPED_CHARACTER}*"
    options = []
    for option in tree.options:
        parts = list(option.parts) if isinstance(option, Series) else [option]
        open_start = not (parts and isinstance(parts[0], Anchor) and parts[0].at_start)
        parts = parts if open_start else parts[1:]
        open_end = not (parts and isinstance(parts[-1], Anchor) and not parts[-1].at_start)
        inner = Series(tuple(parts if open_end else parts[:-1]))
        body = _spelt(inner, escapes)
        # Where searching the whole string is too costly, a match at its start is still a proof.
        for searching in (True, False) if open_start else (False,):
            if body is not None and stays_small(inner, searching, open_end):
                options.append(f'"{rest * searching}{body}{rest * open_end}"')
                break
    return either(options)


def _spelt(node: Node, escapes: bool) -> str | None:
    match node:
        case Chars(ranges):
            codes = {code for code in _PLAIN_CODES if any(low <= code <= high for low, high in ranges)}
            any_wide = any(low <= 0x80 and high == 0x10FFFF for low, high in ranges)
            slash = escapes and ord("/") in codes
            return either([_one_of(codes), WIDE if any_wide else None, r"\\/" if slash else None])
        case Series(parts):
            spelt = [_spelt(part, escapes) for part in parts]
            return None if None in spelt else "".join(map(str, spelt))
        case Choice(options):
            return either(_spelt(option, escapes) for option in options)
        case Repeat(body, least, most):
            if (inner := _spelt(body, escapes)) is None:
                return "" if least == 0 else None
            return f"(?:{inner}){{{least},{'' if most is None else most}}}"
        case Anchor():
            return None
