"""Generates the Python function that clears the records for which a check is certainly true.

It is given only records whose fields are valid, so each value's type is known from the contract. Every term
gives exactly what CEL would, or raises; and whatever is not plainly true goes to the library. No contract
text goes into the source: names and constants are bound by reference.
"""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from covenant_stream.contract.expressions import Expression, is_duration, is_timestamp
from covenant_stream.contract.model import HEADERS, KEY, Field, Model
from covenant_stream.contract.patterns import compile_re2
from covenant_stream.engine.fast.checks import runtime
from covenant_stream.engine.fast.checks.syntax import (
    Call,
    Constant,
    Listed,
    Loop,
    Member,
    Name,
    Node,
    UnsupportedError,
    syntax_tree,
)
from covenant_stream.engine.fast.checks.terms import (
    BOOL,
    DOUBLE,
    DURATION,
    INT,
    LIST,
    MAP,
    NULL,
    OBJECT,
    STRING,
    TIMESTAMP,
    Term,
    applied,
    term_of,
)

Screen = Callable[[Iterable[int], Sequence[Any], Sequence[Any], Sequence[int]], list[int]]
"""Takes some rows' indexes, and all rows' records, outer records and arrivals. Gives the doubtful rows."""

_MOST_ITERATIONS = 9000
"""The library gives up after 10,000 in one evaluation."""
_OF_CONSTANTS = {type(None): NULL, bool: BOOL, int: INT, float: DOUBLE, str: STRING}
_FIELD_OF_KINDS = {BOOL: "boolean", INT: "integer", DOUBLE: "float", STRING: "string"}
_UNITS = {"h": 3600 * 10**9, "ms": 10**6, "m": 60 * 10**9, "s": 10**9, "us": 1000, "ns": 1}
_SCREEN = """
def screen(indexes, records, outers, arrivals):
    doubtful = []
    for index in indexes:
        this = records[index]
        try:
            if {}:
                continue
        except (LookupError, ValueError, TypeError, ArithmeticError):
            pass
        doubtful.append(index)
    return doubtful
"""


def compile_check(expression: Expression, model: Model) -> Screen:
    """Raises `UnsupportedError` if the check has a part that only the library can evaluate."""
    generator, names = _Generator(), model.fields if expression.reads is None else expression.reads
    this = Field("object", fields={name: each for name, each in model.fields.items() if name in names})
    scope = {
        "this": term_of(this, "this"),
        "key": term_of(model.key, f"outers[index][{generator.bind(KEY)}]"),
        "headers": term_of(
            Field("object", fields=model.headers), f"outers[index][{generator.bind(HEADERS)}]"
        ),
        "now": Term(TIMESTAMP, "in_calendar(arrivals[index] * 1000000)"),
    }
    try:
        conditions = [
            generator.convertible(this, "this"),
            generator.convertible(model.outer_root, "outers[index]") if expression.uses - {"now"} else "",
            generator.condition(syntax_tree(expression.serialized()), scope),
        ]
        source = _SCREEN.format(" and ".join(filter(None, conditions)))
        exec(compile(source, "<covenant check>", "exec"), generator.names)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise UnsupportedError("very deep nesting") from error
    generator.names["most"] = generator.most_items()
    screen: Screen = generator.names["screen"]
    return screen


class _Generator:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {**vars(runtime), "operator": operator}
        self._serial = count()
        self._depth = 0
        self._loop_depths: list[int] = []

    def bind(self, thing: object) -> str:
        name = f"_{next(self._serial)}"
        self.names[name] = thing
        return name

    def most_items(self) -> int:
        """The longest list over which all the loops together stay within the library's limit."""
        depths = self._loop_depths or [1]
        return int((_MOST_ITERATIONS / len(depths)) ** (1 / max(depths)))

    def convertible(self, field: Field, raw: str) -> str:
        """The library fails on a value beyond CEL's range anywhere in the fields that it is given."""
        each = f"item_{next(self._serial)}"
        if field.one_of:
            if any(self.convertible(variant, raw) for variant in field.one_of):
                raise UnsupportedError("a field with a timestamp or `whole_floats` inside `one_of`")
            return ""
        if field.type == "timestamp":
            test = f"FIRST_YEAR < {each} < LAST_YEAR"
        elif field.whole_floats:
            test = f"abs({each}) < 2**63"
        elif inner := field.items or field.values:
            test = self.convertible(inner, f"{each}_inner")
            test = test and f"all({test} for {each}_inner in {each}{'' if field.items else '.values()'})"
        else:
            tests = (
                self.convertible(child, f"{each}.get({self.bind(name)})")
                for name, child in field.fields.items()
            )
            test = " and ".join(filter(None, tests))
        return test and f"(({each} := {raw}) is None or {test})"

    def condition(self, node: Node, scope: dict[str, Term]) -> str:
        if (term := self._term(node, scope)).kind != BOOL:
            raise UnsupportedError("a condition that is not declared to be a boolean")
        return term.code

    def _term(self, node: Node, scope: dict[str, Term]) -> Term:
        match node:
            case Constant(value):
                return Term(_OF_CONSTANTS[type(value)], self.bind(value))
            case Name(name):
                if name not in scope:
                    raise UnsupportedError(f"the name `{name}`")
                return scope[name]
            case Member(operand, name, is_presence_test):
                return self._member(self._term(operand, scope), name, is_presence_test)
            case Listed(items):
                terms = [self._term(each, scope) for each in items]
                return _list_of(terms, f"[{', '.join(each.code for each in terms)}]")
            case Loop():
                return self._loop(node, scope)
            case Call():
                return self._call(node, scope)

    def _member(self, outer: Term, name: str, is_presence_test: bool = False) -> Term:
        if outer.kind not in (OBJECT, MAP) or outer.field is None:
            raise UnsupportedError("a member of a value that is not declared to be an object or a map")
        if "\0" in name or "\N{SYMBOL FOR NULL}" in name:
            raise UnsupportedError("a name with a NUL in it")
        if is_presence_test:
            return Term(BOOL, f"({self.bind(name)} in {outer.raw})")
        return term_of(outer.field.fields.get(name, outer.field.values), f"{outer.raw}[{self.bind(name)}]")

    def _call(self, call: Call, scope: dict[str, Term]) -> Term:
        match call:
            case Call("duration" | "timestamp" as kind, [Constant(str(text))]):
                return Term(kind, self.bind(_nanoseconds_of(kind, text)))
            case Call("_[_]", [operand, Constant(str(name))]):
                return self._member(self._term(operand, scope), name)
        function, terms = call.function, [self._term(each, scope) for each in call.arguments]
        match function, call.arguments, *terms:
            case "_[_]", _, Term("list", code, Field(items=items)), Term("int", index):
                return term_of(items, f"item({code}, {index})")
            case "_[_]", _, Term("map", code, Field(values=values)), Term("string", name):
                return term_of(values, f"{code}[without_nul({name})]")
            case "matches", [_, Constant(str(pattern))], Term("string", code), _:
                with suppress(ValueError):
                    return Term(
                        BOOL, f"({self.bind(compile_re2(pattern).search)}({code}.encode()) is not None)"
                    )
            case "@in", _, _, Term("list", code, Field(items=items)):
                return self._contains(terms[0], code, items)
        return applied(function, terms)

    def _contains(self, wanted: Term, listed: str, items: Field | None) -> Term:
        sought, each = (f"item_{next(self._serial)}" for _ in range(2))
        element = term_of(items, each)
        if wanted.kind == element.kind == STRING:
            return Term(BOOL, f"({wanted.raw or wanted.code} in {listed})")
        # Evaluated even if the list is empty, as it may be an error.
        equal = applied("_==_", [Term(wanted.kind, sought), element]).code
        return Term(BOOL, f"any({equal} for {sought} in [{wanted.code}] for {each} in {listed})")

    def _loop(self, loop: Loop, scope: dict[str, Term]) -> Term:
        source, each = self._term(loop.source, scope), f"item_{next(self._serial)}"
        if source.kind not in (LIST, MAP) or source.field is None:
            raise UnsupportedError("a macro over a value that is not declared to be an array or a map")
        element = term_of(source.field.items if source.kind == LIST else Field("string"), each)
        self._depth += 1
        self._loop_depths.append(self._depth)
        over = f"for {each} in few({source.code}, most)"
        term = self._macro(loop, source, over, scope | {loop.variable: element})
        self._depth -= 1
        return term

    def _macro(self, loop: Loop, source: Term, over: str, scope: dict[str, Term]) -> Term:
        """Tells the macros apart by the step that each expands to."""
        match loop.start, loop.step:
            case Constant(True), Call("_&&_", [Name("@result"), test]):
                return Term(BOOL, f"all({self.condition(test, scope)} {over})")
            case Constant(False), Call("_||_", [Name("@result"), test]):
                return Term(BOOL, f"any({self.condition(test, scope)} {over})")
            case Constant(0), Call("_?_:_", [test, Call("_+_", [Name("@result"), Constant(1)]), _]):
                return Term(BOOL, f"(sum({self.condition(test, scope)} {over}) == 1)")
            case Listed([]), Call("_?_:_", [test, Call("_+_", [Name("@result"), Listed([made])]), _]):
                over += f" if {self.condition(test, scope)}"
            case Listed([]), Call("_+_", [Name("@result"), Listed([made])]):
                pass
            case _:
                raise UnsupportedError("an uncommon macro")
        if source.kind == MAP:
            raise UnsupportedError("`filter` or `map` over a map, whose keys have no order")
        if (term := self._term(made, scope)).raw:
            return Term(LIST, f"[{term.raw} {over}]", Field("array", items=term.field))
        return _list_of([term], f"[{term.code} {over}]")


def _list_of(terms: list[Term], code: str) -> Term:
    kinds = {each.kind for each in terms} or {STRING}
    if len(kinds) > 1 or not kinds <= _FIELD_OF_KINDS.keys():
        raise UnsupportedError("a list that is not all strings, all integers, all doubles or all booleans")
    return Term(LIST, code, Field("array", items=Field(_FIELD_OF_KINDS[kinds.pop()])))


def _nanoseconds_of(kind: str, text: str) -> int:
    """Our reading of a literal counts only if the library agrees with it."""
    with suppress(ValueError, TypeError, IndexError):
        if kind == DURATION:
            parts = re.findall(f"([0-9.]+)({'|'.join(_UNITS)})", text)
            size = sum(round(float(number) * _UNITS[unit]) for number, unit in parts)
            if is_duration(text, value := runtime.int64(-size if text.startswith("-") else size)):
                return value
        elif is_timestamp(text, value := runtime.instant(text)):
            return value
    raise UnsupportedError(f"an uncommon {kind} literal")
