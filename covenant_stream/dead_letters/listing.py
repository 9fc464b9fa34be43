"""Lays a shown record out as lines, each with the rules that its field breaks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import orjson

from covenant_stream.contract.model import HEADERS, KEY, join_path
from covenant_stream.contract.wording import printable, shortened
from covenant_stream.dead_letters.masking import Shown

MAX_LINES = 2000
_LONGEST_LINE = 2000


class Line(NamedTuple):
    depth: int
    key: str
    """With its quotes and colon; empty for an item or a closing bracket."""
    value: str
    rules: list[str]


def record_lines(shown: Shown, record: Any) -> list[Line]:
    """A required field that is absent gets a line too."""
    rules = {path: broken for path, broken in _rules(shown).items() if not path.startswith((KEY, HEADERS))}
    lines = list(islice(_Layout(rules).lines(record, "", 0, "", ""), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        lines[-1] = Line(0, "", "…", [])
    return lines


def key_and_header_lines(shown: Shown) -> list[Line]:
    """One that breaks a rule gets a line even if the dead letter does not have it, as in a file."""
    values = [] if shown.key is None else [(KEY, shown.key)]
    values += [(f"{HEADERS}.{name}", "null" if value is None else value) for name, value in shown.headers]
    rules: dict[str, list[str]] = defaultdict(list)
    for path, broken in _rules(shown).items():
        if path.startswith((KEY, f"{HEADERS}.")):
            rules[KEY if path.startswith(KEY) else path] += broken
    present = {path for path, _ in values}
    values += [
        (path, "(missing)" if "required_missing" in broken else "(not kept)")
        for path, broken in rules.items()
        if path not in present
    ]
    return [
        Line(
            0,
            "key " if path == KEY else printable(f"header {path.removeprefix(f'{HEADERS}.')}: "),
            printable(value),
            rules.get(path, []),
        )
        for path, value in values
    ]


def _rules(shown: Shown) -> dict[str, list[str]]:
    """By path, the rules that it breaks."""
    rules: dict[str, list[str]] = defaultdict(list)
    for complaint in shown.complaints:
        rule = f"check {complaint.field}" if complaint.rule == "check" else complaint.rule
        for path in shown.paths(complaint):
            rules[path] += [] if rule in rules[path] else [rule]
    return rules


class _Layout:
    def __init__(self, rules: dict[str, list[str]]) -> None:
        self._rules = rules
        self._missing = [path for path, broken in rules.items() if "required_missing" in broken]

    def lines(self, value: Any, path: str, depth: int, key: str, comma: str) -> Iterator[Line]:
        rules = self._rules.get(path, [])
        if type(value) is dict:
            brackets, absent = "{}", self._absent_from(value, path)
            # A violation's path has a long undeclared key shortened.
            inside = [(_key(name), self._path_of(path, name), each) for name, each in value.items()]
        elif type(value) is list:
            brackets, absent = "[]", []
            inside = [("", f"{path}[{index}]", each) for index, each in enumerate(value[:MAX_LINES])]
        else:
            yield Line(depth, key, _json(value) + comma, rules)
            return
        if not (inside or absent):
            yield Line(depth, key, brackets + comma, rules)
            return
        yield Line(depth, key, brackets[0], rules)
        for number, (name, below, each) in enumerate(inside, 1):
            yield from self.lines(each, below, depth + 1, name, "," if number < len(inside) else "")
        for name in absent:
            yield Line(depth + 1, _key(name), "(missing)", ["required_missing"])
        yield Line(depth, "", brackets[1] + comma, [])

    def _path_of(self, parent: str, name: str) -> str:
        whole = join_path(parent, name)
        return whole if whole in self._rules else join_path(parent, shortened(name))

    def _absent_from(self, entries: dict[str, Any], path: str) -> list[str]:
        prefix = f"{path}." if path else ""
        names = [each.removeprefix(prefix) for each in self._missing if each.startswith(prefix)]
        present = tuple(f"{name}{step}" for name in entries for step in ".[") if names else ()
        return [name for name in names if not name.startswith(present)]


def _key(name: str) -> str:
    return f"{_json(name)}: "


def _json(value: Any) -> str:
    text = orjson.dumps(value).decode()
    return printable(text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…")
