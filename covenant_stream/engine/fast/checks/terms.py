"""Python source for CEL values, and for the operators and functions on them."""

from typing import NamedTuple

from covenant_stream.contract.model import Field
from covenant_stream.engine.fast.checks.syntax import UnsupportedError

BOOL, INT, DOUBLE, STRING, TIMESTAMP, DURATION = "bool", "int", "double", "string", "timestamp", "duration"
NULL, LIST, MAP, OBJECT, UNTYPED = "null", "list", "map", "object", "untyped"
SCALARS = (BOOL, INT, DOUBLE, STRING, TIMESTAMP, DURATION)
COMPARISONS = {"_==_": "eq", "_!=_": "ne", "_<_": "lt", "_<=_": "le", "_>_": "gt", "_>=_": "ge"}

_OF_FIELDS = {
    "boolean": (BOOL, "{}"),
    "integer": (INT, "{}"),
    "float": (DOUBLE, "float({})"),
    "decimal": (DOUBLE, "finite(float({}))"),
    "timestamp": (TIMESTAMP, "instant({})"),
    "array": (LIST, "{}"),
    "map": (MAP, "plain_keys({})"),
    "object": (OBJECT, "{}"),
} | dict.fromkeys(("string", "uuid", "date", "time"), (STRING, "{}"))

FUNCTIONS: dict[tuple[str, ...], tuple[str, str]] = {
    ("!_", BOOL): (BOOL, "(not {})"),
    ("_&&_", BOOL, BOOL): (BOOL, "({} and {})"),
    ("_||_", BOOL, BOOL): (BOOL, "({} or {})"),
    ("-_", INT): (INT, "(-int64({}))"),
    ("-_", DOUBLE): (DOUBLE, "(-{})"),
    **{(f"_{sign}_", INT, INT): (INT, f"int64(int64({{}}) {sign} int64({{}}))") for sign in "+-*"},
    ("_/_", INT, INT): (INT, "quotient(int64({}), int64({}))"),
    ("_%_", INT, INT): (INT, "remainder(int64({}), int64({}))"),
    **{(f"_{sign}_", DOUBLE, DOUBLE): (DOUBLE, f"finite({{}} {sign} {{}})") for sign in "+-*/"},
    ("_+_", STRING, STRING): (STRING, "({} + {})"),
    ("_-_", TIMESTAMP, TIMESTAMP): (DURATION, "int64({} - {})"),
    ("_-_", TIMESTAMP, DURATION): (TIMESTAMP, "in_calendar({} - {})"),
    ("_+_", TIMESTAMP, DURATION): (TIMESTAMP, "in_calendar({} + {})"),
    ("_+_", DURATION, TIMESTAMP): (TIMESTAMP, "in_calendar({} + {})"),
    **{(f"_{sign}_", DURATION, DURATION): (DURATION, f"int64({{}} {sign} {{}})") for sign in "+-"},
    **{("size", kind): (INT, "len({})") for kind in (STRING, LIST, MAP)},
    ("startsWith", STRING, STRING): (BOOL, "{}.startswith({})"),
    ("endsWith", STRING, STRING): (BOOL, "{}.endswith({})"),
    ("contains", STRING, STRING): (BOOL, "{}.__contains__({})"),
    ("lowerAscii", STRING): (STRING, "only_ascii(without_nul({})).lower()"),
    ("upperAscii", STRING): (STRING, "only_ascii(without_nul({})).upper()"),
    ("double", INT): (DOUBLE, "as_double({})"),
    ("double", DOUBLE): (DOUBLE, "{}"),
    ("int", INT): (INT, "int64({})"),
    ("int", DOUBLE): (INT, "int64(int({}))"),
    ("string", INT): (STRING, "str({})"),
    ("string", STRING): (STRING, "{}"),
    ("math.abs", INT): (INT, "abs(int64({}))"),
    ("math.abs", DOUBLE): (DOUBLE, "abs({})"),
    ("@in", STRING, MAP): (BOOL, "(without_nul({}) in {})"),
    ("@in", STRING, OBJECT): (BOOL, "(without_nul({}) in {})"),
}
"""By name and the kinds of the arguments, the kind of the result and its source."""


class Term(NamedTuple):
    """Source that gives a CEL value of one kind, or raises. Times and durations are in nanoseconds."""

    kind: str
    code: str
    field: Field | None = None
    """What the contract says of the contents of a list, a map or an object."""
    raw: str | None = None
    """Of a record's own value: source that gives it as it was read, or None where it is null."""


def term_of(field: Field | None, raw: str) -> Term:
    """A value that has passed the rules of its field."""
    if field is None or field.type not in _OF_FIELDS:
        return Term(UNTYPED, "", None, raw)
    kind, template = (INT, "int64(int({}))") if field.whole_floats else _OF_FIELDS[field.type]
    return Term(kind, template.format(f"present({raw})" if field.nullable else raw), field, raw)


def compared(function: str, left: Term, right: Term) -> Term:
    sign, kinds = function.strip("_"), {left.kind, right.kind}
    is_equality = sign in ("==", "!=")
    if is_equality and NULL in kinds and (raw := left.raw or right.raw):
        return Term(BOOL, f"({raw} {'is' if sign == '==' else 'is not'} None)")
    if is_equality and kinds in ({STRING}, {BOOL}):
        # Null is unequal to these in both languages.
        return Term(BOOL, f"({left.raw or left.code} {sign} {right.raw or right.code})")
    if kinds == {TIMESTAMP} and left.raw and right.raw:
        return Term(BOOL, f"in_order(operator.{COMPARISONS[function]}, {left.raw}, {right.raw})")
    if kinds == {INT, DOUBLE}:
        left, right = (applied("double", [each]) for each in (left, right))
    elif len(kinds) > 1 or left.kind not in SCALARS:
        raise _unsupported(function, [left, right])
    return Term(BOOL, f"({left.code} {sign} {right.code})")


def applied(function: str, arguments: list[Term]) -> Term:
    if function in COMPARISONS:
        return compared(function, *arguments)
    if function == "dyn":
        return arguments[0]
    if function == "_?_:_":
        condition, chosen, other = arguments
        if condition.kind == BOOL and chosen.kind == other.kind and chosen.kind in SCALARS:
            return Term(chosen.kind, f"({chosen.code} if {condition.code} else {other.code})")
    if found := FUNCTIONS.get((function, *(each.kind for each in arguments))):
        return Term(found[0], found[1].format(*(each.code for each in arguments)))
    raise _unsupported(function, arguments)


def _unsupported(function: str, arguments: list[Term]) -> UnsupportedError:
    kinds = [each.kind for each in arguments]
    if UNTYPED in kinds:
        return UnsupportedError("a value that has no single declared type")
    return UnsupportedError(f"`{function.replace('_', '').replace('@', '')}` on {' and '.join(kinds)}")
