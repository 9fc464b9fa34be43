"""A diff for the terminal, and the wording that its other formats share."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from covenant_stream.contract.wording import as_json, counted, printable
from covenant_stream.evolution.consumers import Consumer
from covenant_stream.evolution.review import Review

if TYPE_CHECKING:
    from covenant_stream.evolution.trial import RecordExample, Shift, Trial


def span(review: Review) -> str:
    """The two versions, such as `v1.2.0 -> v1.2.1`."""
    return " -> ".join(f"v{side.version}" if side else "(none)" for side in (review.old, review.new))


def tally(review: Review) -> str:
    return counted(len(review.changes), "change") if review.changes else "no changes"


def compared(reviews: Sequence[Review]) -> str:
    return (
        f"{counted(len(reviews), 'contract')} compared, {sum(bool(each.changes) for each in reviews)} changed"
    )


def named(consumer: Consumer) -> str:
    owner = f" ({consumer.owner})" if consumer.owner else ""
    return consumer.id + owner + (f", tier {consumer.tier}" if consumer.tier else "")


def example_text(example: "RecordExample") -> str:
    where = (
        f"row {example.row}"
        if example.partition is None
        else f"partition {example.partition}, offset {example.row}"
    )
    return f"{where}: {example.message}"


def shifts(trial: "Trial") -> list[tuple[str, "Shift"]]:
    return [
        ("newly blocked", trial.newly_blocked),
        ("newly let through", trial.newly_passed),
        ("newly warned", trial.newly_warned),
    ]


def trial_summary(trial: "Trial") -> str:
    counts = ", ".join(f"{shift.records} {title}" for title, shift in shifts(trial))
    return f"{counted(trial.records, 'record')}, {counts}" + (
        " (partial: some terms are not enforced)" if trial.partial else ""
    )


def render_text(reviews: Sequence[Review], trial: "Trial | None", titled: bool) -> str:
    """`titled` names each contract, and only counts those that did not change."""
    shown = [review for review in reviews if review.changes or review.required or not titled]
    blocks = [block for review in shown for block in _blocks(review, titled)]
    if titled:
        blocks.append([compared(reviews)])
    if trial:
        blocks.append(list(_trial(trial)))
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def _blocks(review: Review, titled: bool) -> Iterator[list[str]]:
    title = f"{review.contract.id} " if titled else ""
    yield [
        f"contract diff: {title}{span(review)} ({tally(review)})",
        *(f"  [{each.severity:8}] ({each.impact:9}) {each.path}: {each.message}" for each in review.changes),
    ]
    if review.knows_consumers:
        yield list(_impact(review))
    if review.required:
        yield [
            "required before merge:",
            *(f"  {at}. {each.message}" for at, each in enumerate(review.required, 1)),
        ]
    if review.to_notify:
        yield ["must be told:", *(f"  {named(consumer)}" for consumer in review.to_notify)]


def _impact(review: Review) -> Iterator[str]:
    manifests = counted(review.manifests or 0, "manifest")
    heading = f"impacted consumers ({manifests}, {len(review.consumers)} consume {review.contract.id}):"
    yield heading if review.impacted or review.in_doubt else f"{heading} none"
    for impact in review.impacted:
        via = f" via {', '.join(impact.fields)}" if impact.fields else ""
        yield f"  [{impact.severity:8}] {named(impact.consumer)}{via} — {', '.join(impact.paths)}"
    if review.in_doubt:
        yield f"  unknown, as what they declare does not hold: {', '.join(sorted(review.in_doubt))}"
    if review.unaffected:
        yield f"  unaffected: {', '.join(review.unaffected)}"


def _trial(trial: "Trial") -> Iterator[str]:
    yield f"against {trial.source} [model {as_json(trial.model)}]: {trial_summary(trial)}"
    for title, shift in shifts(trial):
        if shift.records:
            yield f"  {title}, by rule:"
        for cause in shift.causes:
            yield f"    {cause.subject} {cause.rule} × {cause.records}"
            yield from (f"      {example_text(example)}" for example in cause.examples)
    yield from (f"  note: {note}" for note in sorted(trial.notes))
