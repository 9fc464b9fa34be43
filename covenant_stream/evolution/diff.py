"""Classifies every difference between two versions of a contract: its own terms, then its models."""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from covenant_stream.contract.durations import format_duration
from covenant_stream.contract.model import (
    Contract,
    Field,
    InlineConsumer,
    Model,
    Policy,
    Threshold,
    UniqueWindow,
)
from covenant_stream.contract.model_parsing import SLA_KEYS
from covenant_stream.contract.values import value_key
from covenant_stream.contract.wording import quoted
from covenant_stream.evolution.changes import (
    BOTH,
    BREAKING,
    CONSUMERS,
    INFO,
    PRODUCERS,
    RISKY,
    Change,
    Site,
    loosening,
    moved,
    notice,
    paired,
    renamed,
    tightening,
)
from covenant_stream.evolution.field_changes import HIDDEN, Inherited, action_change, field_changes
from covenant_stream.evolution.manifests import TIERS
from covenant_stream.evolution.paths import resolve

Limit = TypeVar("Limit", int, Decimal)


def term_changes(old: Contract, new: Contract) -> list[Change]:
    """Every change but to `name`, `description` and the version, which `review` checks against these."""
    return [
        *_identity_changes(old, new),
        *_models_changes(old, new),
        *_policy_changes(old.policy, new.policy),
        *_unenforced_changes(old, new),
        *_consumer_changes(old.consumers, new.consumers),
    ]


def _identity_changes(old: Contract, new: Contract) -> Iterator[Change]:
    if old.id != new.id:
        what = renamed("id", old.id, new.id)
        yield Change(BREAKING, BOTH, Site("id"), f"{what} — manifests and consumer groups name the old one")
    for key, texts in (("owner", (old.owner, new.owner)), ("escalation", (old.escalation, new.escalation))):
        if texts[0] != texts[1]:
            yield notice(Site(key), renamed(key, *texts))


def _models_changes(old: Contract, new: Contract) -> Iterator[Change]:
    policy = Inherited(old.policy.on_violation, new.policy.on_violation)
    for name, before, after in paired(old.models, new.models):
        site = Site(f"models.{name}", name)
        if before and after:
            yield from model_changes(before, after, site, policy)
        elif before:
            message = "model removed — consumers reading it break, and its records can no longer be checked"
            yield Change(BREAKING, CONSUMERS, site, message)
        else:
            also = " — gates and checks now need --model" if len(old.models) == 1 < len(new.models) else ""
            yield Change(INFO, CONSUMERS, site, f"model added{also}")


def _policy_changes(old: Policy, new: Policy) -> Iterator[Change]:
    if old.on_violation != new.on_violation:
        yield action_change(old.on_violation, new.on_violation, Site("policy.on_violation"))
    if old.max_violations != new.max_violations:
        classify, verb = (
            (tightening, "lowered") if new.max_violations < old.max_violations else (loosening, "raised")
        )
        yield classify(
            Site("policy.max_violations"), moved("budget", old.max_violations, new.max_violations, verb)
        )
    if old.sample_violations != new.sample_violations:
        key = "sample_violations"
        yield notice(Site(f"policy.{key}"), moved(key, old.sample_violations, new.sample_violations))
    yield from _window_changes(old.unique_window, new.unique_window)
    if old.quality_window_ms != new.quality_window_ms:
        what = moved("quality_window", *map(format_duration, (old.quality_window_ms, new.quality_window_ms)))
        yield Change(RISKY, BOTH, Site("policy.quality_window"), f"{what} — thresholds cover another span")


def _window_changes(old: UniqueWindow, new: UniqueWindow) -> Iterator[Change]:
    for key, before, after in zip(("duration", "max_keys"), old, new, strict=True):
        if before != after:
            classify, verb = (tightening, "raised") if after > before else (loosening, "lowered")
            shown = map(format_duration if key == "duration" else str, (before, after))
            yield classify(Site("policy.unique_window"), moved(key, next(shown), next(shown), verb), key)


def _unenforced_changes(old: Contract, new: Contract) -> Iterator[Change]:
    """The terms are never quoted: nothing says which of them concern a sensitive field."""
    olds, news = ({(each.path, each.term) for each in side.unenforced} for side in (old, new))
    gone, come = sorted(olds - news), []
    for path, term in sorted(news - olds):
        # A path may hold list indexes, which shift when a neighbour is added.
        twin = next(
            (each for each in gone if (_unindexed(each[0]), each[1]) == (_unindexed(path), term)), None
        )
        if twin:
            gone.remove(twin)
            yield notice(Site(path), f"unenforced term moved here from {twin[0]}")
        else:
            come.append((path, term))
    for path, before, after in paired(dict(gone), dict(come)):
        if before is None:
            yield Change(RISKY, PRODUCERS, Site(path), "unenforced term added — no gate will check it")
        elif after is None:
            yield loosening(Site(path), "unenforced term removed")
        else:
            yield Change(RISKY, BOTH, Site(path), "unenforced term changed — it may ask for more or for less")


def _unindexed(path: str) -> str:
    return re.sub(r"\[[0-9]+\]", "[]", path)


def _consumer_changes(old: Sequence[InlineConsumer], new: Sequence[InlineConsumer]) -> Iterator[Change]:
    """Removing a consumer, or part of what it declares, is risky: later diffs no longer protect it."""
    for name in dict.fromkeys(consumer.id for consumer in (*old, *new)):
        before, after = ([each for each in side if each.id == name] for side in (old, new))
        site = Site(f"consumers.{name}", consumer=name)
        if not before:
            yield notice(site, "consumer added")
        elif not after:
            yield Change(RISKY, CONSUMERS, site, "consumer removed — later changes will not consider it")
        elif not all(any(_keeps(kept, entry) for kept in after) for entry in before):
            message = "consumer's tier, model, fields or branching_on reduced — later changes will weigh less"
            yield Change(RISKY, CONSUMERS, site, message)
        elif set(map(_declaration, before)) != set(map(_declaration, after)):
            yield notice(site, "consumer's declaration updated")


def _keeps(new: InlineConsumer, old: InlineConsumer) -> bool:
    return (
        (new.tier or TIERS.stop) <= (old.tier or TIERS.stop)
        and new.model in (None, old.model)
        and (not new.fields or bool(old.fields and set(old.fields) <= set(new.fields)))
        and set(old.branching_on) <= set(new.branching_on)
    )


def _declaration(consumer: InlineConsumer) -> InlineConsumer:
    """The entry without its description, and with its lists sorted, for comparing."""
    return consumer._replace(
        description=None,
        fields=tuple(sorted(consumer.fields or ())),
        branching_on=tuple(sorted(consumer.branching_on)),
    )


def model_changes(old: Model, new: Model, site: Site, policy: Inherited) -> Iterator[Change]:
    yield from field_changes(old.root, new.root, site, policy)
    if old.event_time != new.event_time:
        yield _event_time_change(old, new, site.below("event_time"))
    yield from _key_changes(old, new, site.below("unique_together"))
    yield from _check_changes(old, new, site.below("checks"))
    yield from _quality_changes(old, new, site.below("quality"))
    for key, before, after in zip(SLA_KEYS, old.sla, new.sla, strict=True):
        yield from _limit_changes(site.below(f"sla.{key}"), key, before, after, format_duration)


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
        yield from _limit_changes(at, name, next(limits), next(limits), str, _is_floor(measure))


def _limit_changes(
    site: Site,
    name: str,
    old: Limit | None,
    new: Limit | None,
    show: Callable[[Any], str],
    floor: bool = False,
) -> Iterator[Change]:
    """Compare an SLA or a threshold. A `floor` gets stricter as it rises, any other limit as it falls."""
    if old == new:
        return
    before, after = (None if limit is None else show(limit) for limit in (old, new))
    if old is None or (new is not None and (new > old) == floor):
        what = moved(name, before, after, "tightened")
        yield Change(RISKY, PRODUCERS, site, f"{what} — data that is in order today may breach it")
    else:
        yield loosening(site, moved(name, before, after, "weakened"))
