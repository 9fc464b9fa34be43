"""Text that is likely to have a format or to match a pattern. The caller checks that it does."""

import re
from random import Random
from string import ascii_letters, ascii_lowercase, digits

from covenant_stream.contract.formats import FORMATS
from covenant_stream.contract.pattern_syntax import Chars, Choice, Node, Repeat, Series, parse_pattern

_LONGEST = 100_000
_READABLE = ascii_letters + digits
_TEMPLATES = {
    "email": "{word}@example.com",
    "uri": "https://example.com/{word}",
    "uri_reference": "/{word}",
    "hostname": "{word}.example.com",
    "ipv4": "10.{byte}.{other_byte}.1",
    "ipv6": "2001:db8::{byte:x}:{other_byte:x}",
    "duration": "PT{byte}M{other_byte}S",
}
_UNUSUAL = re.compile(
    r"\\x\{?(?P<code>(?<=\{)[0-9a-fA-F]+|[0-9a-fA-F]{2})\}?|\\p\{?(?P<category>(?<=\{)\w+|\w)\}?"
    r"|\[:(?P<posix>\w+):\]|\(\?[imsU-]+(?P<flags>[:)])|\\(?P<escape>.)"
)
_MEMBER_OF = {"Lu": "A", "upper": "A", "N": "1", "Nd": "1", "digit": "1", "space": " ", "Zs": " "}


def word(chance: Random, length: int = 8) -> str:
    letters = "".join(chance.choices(ascii_lowercase, k=min(length, 16)))
    return letters.ljust(min(length, _LONGEST), "x")


def formatted(chance: Random, name: str) -> str:
    template = _TEMPLATES.get(re.sub(r"^rfc[0-9]+_", "", name), FORMATS[name].valid)
    some_word = word(chance, chance.randint(3, 10))
    return template.format(word=some_word, byte=chance.randrange(256), other_byte=chance.randrange(256))


def matching(chance: Random, pattern: str, stretch: int) -> str | None:
    """An open repeat runs up to `stretch` more times than it must. None for a pattern that is too unusual."""
    tree = parse_pattern(pattern) or parse_pattern(_UNUSUAL.sub(_plainer, pattern))
    if tree is None:
        return None
    written: list[str] = []
    pending: list[Node] = [tree]
    for _ in range(_LONGEST):
        match pending.pop() if pending else None:
            case None:
                break
            case Chars(ranges) if ranges:
                written.append(_character(chance, ranges))
            case Series(parts):
                pending += reversed(parts)
            case Choice(options):
                pending.append(chance.choice(options))
            case Repeat(body, least, most):
                pending += [body] * chance.randint(least, least + stretch if most is None else most)
    return "".join(written)


def _plainer(found: re.Match[str]) -> str:
    """Syntax that the tree lacks, as something simpler that usually matches less."""
    if found["code"]:
        return re.escape(chr(int(found["code"], 16)))
    if name := found["category"] or found["posix"]:
        return _MEMBER_OF.get(name, "a")
    if found["flags"]:
        return "(?:" if found["flags"] == ":" else ""
    return "" if found["escape"] in "bB" else found[0]


def _character(chance: Random, ranges: tuple[tuple[int, int], ...]) -> str:
    low, high = chance.choice(ranges)
    if high - low > len(ascii_lowercase) or low < ord(" "):
        for candidate in chance.sample(_READABLE, 8):
            if any(first <= ord(candidate) <= last for first, last in ranges):
                return candidate
    code = chance.randint(low, high)
    return "?" if 0xD800 <= code <= 0xDFFF else chr(code)
