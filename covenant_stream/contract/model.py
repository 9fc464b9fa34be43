"""A contract as frozen values. Two contracts that mean the same compare equal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

from covenant_stream.contract.hashing import sha256
from covenant_stream.contract.rules.base import Rule
from covenant_stream.contract.types import FIELD_TYPES, WHOLE_NUMBER, FieldType, key_among
from covenant_stream.errors import CovenantError

BLOCK = "block"
WARN = "warn"


@dataclass(frozen=True)
class Field:
    type: str
    required: bool = False
    nullable: bool = False
    unique: bool = False
    rules: tuple[Rule, ...] = ()
    """Value rules, in the order in which they are checked."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    strict: bool = False
    """Of an object; already inherited from the parent where the contract left it out."""
    items: Field | None = None
    values: Field | None = None
    one_of: tuple[Field, ...] = ()
    """Of an `any` field: the kinds of JSON value that it takes, each with its own rules."""
    whole_floats: bool = False
    """An integer that may also be written `1.0` or `1e2`."""
    on_violation: str | None = None
    sensitive: bool = False
    closed: bool = False
    description: str | None = None
    deprecated: bool | str = False
    semantics: str | None = None
    steward: str | None = None
    unit: str | None = None

    def walk(self, label: str = "") -> Iterator[tuple[str, Field]]:
        """This field and all below it, with labels such as `lines[].sku` and `labels.*`."""
        yield label, self
        for name, child in self.fields.items():
            yield from child.walk(join_path(label, name))
        if self.items:
            yield from self.items.walk(f"{label}[]")
        if self.values:
            yield from self.values.walk(join_path(label, "*"))
        for variant in self.one_of:
            yield from variant.walk(label)

    def holds_sensitive(self) -> bool:
        return any(below.sensitive for _, below in self.walk())

    def locate(self, path: str) -> Steps | None:
        """The keys and fields that a dotted path leads through, by objects only. A literal key wins."""
        if path in self.fields:
            return ((path, self.fields[path]),)
        for name, child in self.fields.items():
            if path.startswith(f"{name}.") and (rest := child.locate(path[len(name) + 1 :])):
                return ((name, child), *rest)
        return None


Steps = tuple[tuple[str, Field], ...]
"""The keys and fields that lead from a record to one of its values."""


def join_path(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name


class Check(NamedTuple):
    name: str
    expr: str


class Threshold(NamedTuple):
    """A promise about many records."""

    measure: str
    """min_completeness, min_share, max_share, max_violation_rate, min_rows or max_rows."""
    limit: Decimal
    field: str | None = None
    value: Any = None


class Sla(NamedTuple):
    freshness_ms: int | None = None
    late_data_window_ms: int | None = None
    max_silence_ms: int | None = None


@dataclass(frozen=True)
class Model:
    name: str
    fields: Mapping[str, Field]
    strict: bool = False
    description: str | None = None
    event_time: str | None = None
    unique_together: tuple[tuple[str, ...], ...] = ()
    checks: tuple[Check, ...] = ()
    quality: tuple[Threshold, ...] = ()
    sla: Sla = field(default_factory=Sla)

    @property
    def root(self) -> Field:
        """The record itself, as an object field."""
        return Field("object", fields=self.fields, strict=self.strict)

    @property
    def has_unique_keys(self) -> bool:
        return bool(self.unique_together) or any(below.unique for _, below in self.root.walk())


class UniqueWindow(NamedTuple):
    duration_ms: int = 24 * 60 * 60 * 1000
    max_keys: int = 5_000_000


class Policy(NamedTuple):
    on_violation: str = BLOCK
    max_violations: int = 0
    sample_violations: int = 10
    unique_window: UniqueWindow = UniqueWindow()
    quality_window_ms: int = 5 * 60 * 1000


class InlineConsumer(NamedTuple):
    id: str
    owner: str | None = None
    description: str | None = None
    tier: int | None = None
    model: str | None = None
    fields: tuple[str, ...] | None = None
    """None reads the whole model."""
    branching_on: tuple[str, ...] = ()
    verified: str | None = None


class Unenforced(NamedTuple):
    """A term of another dialect that the judge cannot enforce with its own meaning."""

    path: str
    reason: str
    term: str = ""
    """The term as written, so that a diff can tell when it changes."""


@dataclass(frozen=True)
class Contract:
    id: str
    version: str
    models: Mapping[str, Model]
    name: str | None = None
    owner: str | None = None
    escalation: str | None = None
    description: str | None = None
    policy: Policy = field(default_factory=Policy)
    consumers: tuple[InlineConsumer, ...] = ()
    unenforced: tuple[Unenforced, ...] = ()
    source: str = field(default="", compare=False)
    """Where it was read from."""
    text: str = field(default="", compare=False, repr=False)
    lines: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)
    """The line of each term, by path such as `models.orders.fields.amount.min`."""

    @cached_property
    def hash(self) -> str:
        """SHA-256 of the contract's text."""
        return str(sha256(self.text.encode()).hexdigest())

    def can_block(self, model: str) -> bool:
        """False if all of a model is under `warn`, when no run fails for its violations."""
        actions = {below.on_violation for _, below in self.model(model).root.walk()}
        return BLOCK in {self.policy.on_violation, *actions}

    def model(self, name: str | None = None) -> Model:
        """The named model; the name may be left out if there is only one."""
        known = ", ".join(self.models)
        if name is None:
            if len(self.models) > 1:
                raise CovenantError(
                    f"contract {self.id} has several models ({known}): choose one with --model"
                )
            return next(iter(self.models.values()))
        if name not in self.models:
            raise CovenantError(f'contract {self.id} has no model "{name}"; it has: {known}')
        return self.models[name]


def type_of(field: Field) -> FieldType:
    if field.one_of:
        return FIELD_TYPES["any"]._replace(
            key=partial(key_among, [type_of(variant) for variant in field.one_of])
        )
    return WHOLE_NUMBER if field.whole_floats else FIELD_TYPES[field.type]
