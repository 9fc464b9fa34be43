"""Compares two versions of a model, with its terms that span fields or records."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, TypeVar

from covenant_stream.contract.durations import format_duration
from covenant_stream.contract.model import Field, Model, Threshold
from covenant_stream.contract.model_parsing import SLA_KEYS
from covenant_stream.contract.values import value_key
from covenant_stream.contract.wording import quoted
from covenant_stream.evolution.changes import (
    BOTH,
    CONSUMERS,
    INFO,
    PRODUCERS,
    RISKY,
    Change,
    Site,
    loosening,
    moved,
    paired,
    renamed,
    tightening,
)
from covenant_stream.evolution.field_changes import Inherited, field_changes
from covenant_stream.evolution.paths import resolve
from covenant_stream.evolution.rule_changes import HIDDEN

Limit = TypeVar("Limit", int, Decimal)


def model_changes(old: Model, new: Model, site: Site, policy: Inherited) -> Iterator[Change]:
    yield from field_changes(old.root, new.root, site, policy)
    if old.event_time != new.event_time:
        yield _event_time_change(old, new, site.below("event_time"))
    yield from _key_changes(old, new, site.below("unique_together"))
    yield from _check_changes(old, new, site.below("checks"))
    yield from _quality_changes(old, new, site.below("quality"))
    for key, before, after in zip(SLA_KEYS, old.sla, new.sla, strict=True):
        yield from _promise_changes(site.below(f"sla.{key}"), key, before, after, format_duration)


def _event_time_change(old: Model, new: Model, site: Site) -> Change:
    what = renamed("event_time", old.event_time, new.event_time)
    if old.event_time is None:
        return Change(INFO, CONSUMERS, site, what)
    if new.event_time is None:
        return loosening(site, what)
    return Change(RISKY, BOTH, site, f"{what} — freshness and lateness go by another field")


def _key_changes(old: Model, new: Model, site: Site) -> Iterator[Change]:
    keys = ({frozenset(paths): paths for paths in model.unique_together} for model in (old, new))
    for _, before, after in paired(*keys):
        if before is None:
            yield tightening(site, f"unique key added: {quoted(after)}")
        elif after is None:
            yield loosening(site, f"unique key removed: {quoted(before)}")


def _check_changes(old: Model, new: Model, site: Site) -> Iterator[Change]:
    """Expressions are never quoted: they may hold values of a sensitive field."""
    olds, news = ({check.name: check.expr.strip() for check in model.checks} for model in (old, new))
    for name, before, after in paired(olds, news):
        what = f"check {quoted(name)}"
        if after is None:
            yield loosening(site, f"{what} removed")
        elif before is None:
            yield tightening(site, f"{what} added")
        elif before != after:
            yield Change(RISKY, BOTH, site, f"{what} changed — it may both refuse and admit new records")
        elif _operands_changed(after, old.root, new.root):
            yield tightening(site, f"{what} reads a field whose declared types changed")


def _operands_changed(expr: str, old: Field, new: Field) -> bool:
    """CEL takes its types from the contract: `this.n % 2 == 0` stops working when `n` becomes a float."""
    if old == new:
        return False
    from covenant_stream.contract.expressions import Expression

    def types(root: Field, name: str) -> set[tuple[str, str, bool]]:
        below = root.fields[name].walk() if name in root.fields else ()
        return {(label, field.type, field.whole_floats) for label, field in below}

    names = Expression(expr, new).reads
    return any(
        types(old, name) != types(new, name)
        for name in ({*old.fields, *new.fields} if names is None else names)
    )


def _is_floor(measure: str) -> bool:
    return measure.startswith("min_")


def _strictest(model: Model) -> dict[tuple[str, str | None, bytes], Threshold]:
    loosest_first = sorted(
        model.quality, key=lambda each: each.limit * (1 if _is_floor(each.measure) else -1)
    )
    return {(each.measure, each.field, value_key(each.value)): each for each in loosest_first}


def _quality_changes(old: Model, new: Model, site: Site) -> Iterator[Change]:
    for (measure, path, _), before, after in paired(_strictest(old), _strictest(new)):
        name, at = measure, site
        if path is not None:
            routes = [resolve(model.root, path) for model in (old, new)]
            at = site._replace(keys=routes[before is None].keys, label=path)
            name += f" of {quoted(path)}"
            value = next(each.value for each in (before, after) if each)
            if value is not None:
                hidden = any(field.sensitive for route in routes for field in route.fields)
                name += f" = {HIDDEN if hidden else quoted(value)}"
        limits = (each.limit if each else None for each in (before, after))
        yield from _promise_changes(at, name, next(limits), next(limits), str, _is_floor(measure))


def _promise_changes(
    site: Site,
    name: str,
    old: Limit | None,
    new: Limit | None,
    show: Callable[[Any], str],
    floor: bool = False,
) -> Iterator[Change]:
    """Of an SLA or a threshold. A `floor` promises more by rising, and any other by falling."""
    if old == new:
        return
    before, after = (None if limit is None else show(limit) for limit in (old, new))
    if old is None or (new is not None and (new > old) == floor):
        what = moved(name, before, after, "tightened")
        yield Change(RISKY, PRODUCERS, site, f"{what} — data that is in order today may breach it")
    else:
        yield loosening(site, moved(name, before, after, "weakened"))
