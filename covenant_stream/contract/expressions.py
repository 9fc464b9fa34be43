"""Cross-field checks in CEL: their lint, and their evaluation on a record."""

import re
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_strings
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import StringValue

from covenant_stream.contract.model import HEADERS, KEY, Field, type_of
from covenant_stream.contract.values import instant
from covenant_stream.contract.wording import quoted, suggestion

_LITERALS_AND_COMMENTS = re.compile(
    r"""[rR]('''|\"\"\"|['"]).*?\1|('''|\"\"\"|['"])(?:\\.|.)*?\2|//[^\n]*""", re.DOTALL
)
_NAME = "[A-Za-z_][A-Za-z0-9_]*+"
_REFERENCE = re.compile(rf"(?<![\w.])this\b((?:\.{_NAME}(?!\s*\())*)")
_PRESENCE_TEST = re.compile(rf"\bhas\(\s*this(?:\.{_NAME})+\s*\)")
# Numbers stay dynamic, because CEL's checker refuses `double > int` although its runtime compares them.
_STATIC_TYPES = {"timestamp": cel.Type.TIMESTAMP, "boolean": cel.Type.BOOL} | dict.fromkeys(
    ("string", "uuid", "date", "time"), cel.Type.STRING
)


_VARIABLES = {
    "this": cel.Type.Map(cel.Type.STRING, cel.Type.DYN),
    "key": cel.Type.DYN,
    "headers": cel.Type.Map(cel.Type.STRING, cel.Type.DYN),
    "now": cel.Type.TIMESTAMP,
}


@lru_cache(maxsize=64)
def _environment(typed: tuple[tuple[str, str], ...] = (), without: str = "") -> Any:
    variables = {name: cel_type for name, cel_type in _VARIABLES.items() if name != without}
    variables |= {name: _STATIC_TYPES[type_name] for name, type_name in typed}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings(), ext_math.ExtMath()])


def _references(expr: str) -> list[list[str]]:
    """The chain of field names after each `this`."""
    return [chain.split(".")[1:] for chain in _REFERENCE.findall(_LITERALS_AND_COMMENTS.sub("''", expr))]


def _reason(error: object) -> str:
    first_line = str(error).partition("\n")[0]
    return re.sub(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$| \(in container ''\)", "", first_line)


def lint_expression(expr: str, root: Field) -> Iterator[tuple[bool, str]]:
    """Each problem, with whether it is an error."""
    typed = set()
    for chain in _references(expr):
        field = root
        for name in chain:
            if field.type != "object":
                break
            if name not in field.fields:
                yield field.strict, f"there is no field {quoted(name)}{suggestion(name, field.fields)}"
                break
            field = field.fields[name]
        else:
            if field.type == "decimal":
                yield (
                    False,
                    f"CEL reads the decimal {quoted('.'.join(chain))} as a double, so sums of it are inexact",
                )
            if field.type in _STATIC_TYPES and not field.nullable:
                typed.add((".".join(["this", *chain]), field.type))
    try:
        _environment().compile(expr)
        checked = _environment(tuple(sorted(typed))).compile(_PRESENCE_TEST.sub("true", expr))
    except RuntimeError as error:
        yield True, f"not valid CEL: {_reason(error)}"
        return
    if checked.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        yield True, f"the expression gives {checked.return_type().name().lower()}, not true or false"


def _uses(expr: str, variable: str) -> bool:
    """Asks the compiler, since a macro's own variable may have the same name, as in `all(key, ...)`."""
    try:
        return variable in expr and not _environment(without=variable).compile(expr)
    except RuntimeError:
        return True


def is_duration(text: str, nanoseconds: int) -> bool:
    """Whether CEL reads the text as just so long."""
    return _holds("duration(this.text) == duration(this.length)", text=text, length=f"{nanoseconds}ns")


def is_timestamp(text: str, nanoseconds: int) -> bool:
    """Whether CEL reads the text as just so long after 1970."""
    moment = Timestamp(seconds=nanoseconds // 10**9, nanos=nanoseconds % 10**9)
    return _holds("timestamp(this.text) == this.moment", text=text, moment=moment)


def _holds(expr: str, **this: Any) -> bool:
    return _environment().compile(expr).eval(data={"this": _untyped(this)}).value() is True


class Expression:
    def __init__(self, expr: str, root: Field, outer_root: Field | None = None) -> None:
        self.uses = {name for name in ("key", "headers", "now") if _uses(expr, name)}
        self._convert_outer = _converter(outer_root or Field("any"))
        self._expr = expr
        self._program = _environment().compile(expr)
        chains = _references(expr)
        self.reads = frozenset(chain[0] for chain in chains if chain) if all(chains) else None
        """The top-level fields that it reads; None if that may be any."""
        self._converters = {name: _converter(field) for name, field in root.fields.items()}

    def serialized(self) -> bytes:
        """The checked syntax tree, as a `cel.expr.CheckedExpr` inside an `Any`."""
        return bytes(self._program.serialize())

    def reads_any(self, names: Collection[str]) -> bool:
        if self.reads is not None:
            return not self.reads.isdisjoint(names)
        # It takes the record as a whole, as in `this["body"]`, so its words are the only guide.
        return any(re.search(rf"""[.'"]{re.escape(name)}(?!\w)""", self._expr) for name in names)

    def evaluate(self, record: dict[str, Any], outer: Any = None, arrival_ms: int = 0) -> bool | str:
        """Whether the record passes, or why that could not be worked out. `outer` has its key and headers."""
        names = record if self.reads is None else self.reads & record.keys()
        this = {name: self._converters.get(name, _untyped)(record[name]) for name in sorted(names)}
        data: dict[str, Any] = {"this": this}
        if "now" in self.uses:
            data["now"] = Timestamp(seconds=arrival_ms // 1000, nanos=arrival_ms % 1000 * 1_000_000)
        if outer is not None and self.uses:
            converted = self._convert_outer(outer)
            data |= {"key": converted.get(KEY), "headers": converted[HEADERS]}
        try:
            result = self._program.eval(data=data)
        except RuntimeError as error:
            return _reason(error)
        kind = result.type()
        if kind == cel.Type.BOOL:
            return bool(result.value())
        return _reason(result.value()) if kind == cel.Type.ERROR else "it gave neither true nor false"


def _untyped(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        # The binding cuts a plain string at its first NUL.
        return StringValue(value=value) if "\0" in value else value
    if kind is dict:
        return {_key(key): _untyped(item) for key, item in value.items()}
    if kind is list:
        return [_untyped(item) for item in value]
    return float(value) if kind is Decimal else value


def _key(key: str) -> str:
    """Keeps a key with a NUL from being cut, and so from posing as another."""
    return key.replace("\0", "\N{SYMBOL FOR NULL}")


def _timestamp(text: str) -> Timestamp:
    seconds, fraction = instant(text)
    return Timestamp(seconds=seconds, nanos=int(fraction[:9].ljust(9, "0")))


def _converter(field: Field) -> Callable[[Any], Any]:
    """Gives a value the CEL type that its field declares, whichever way it was written."""
    convert: Callable[[Any], Any] = _untyped
    if field.one_of:
        by_variant = {id(variant): _converter(variant) for variant in field.one_of}
        return lambda value: by_variant.get(id(field.variant_for(value)), _untyped)(value)
    if field.type == "timestamp":
        convert = _timestamp
    elif field.type in ("float", "decimal"):
        convert = float
    elif field.whole_floats:
        convert = int
    elif field.items:
        item = _converter(field.items)
        convert = lambda values: [item(value) for value in values]  # noqa: E731
    elif field.fields or field.values:
        declared = {name: _converter(child) for name, child in field.fields.items()}
        other = _converter(field.values) if field.values else _untyped
        convert = lambda entries: {_key(k): declared.get(k, other)(v) for k, v in entries.items()}  # noqa: E731
    takes = type_of(field).takes
    return lambda value: convert(value) if takes(value) else _untyped(value)
