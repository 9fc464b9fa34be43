"""A diff as GitHub Actions workflow commands, which annotate the lines of a pull request."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from covenant_stream.cli.render.diff_text import named, tally, trial_summary
from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import printable
from covenant_stream.evolution.changes import BREAKING, INFO, RISKY, Change
from covenant_stream.evolution.review import Review

if TYPE_CHECKING:
    from covenant_stream.evolution.trial import Trial

_LEVELS = {BREAKING: "error", RISKY: "warning", INFO: "notice"}


def render_github(reviews: Sequence[Review], trial: "Trial | None", fail_on: str) -> str:
    lines = [line for review in reviews for line in _annotations(review, review.fails(fail_on))]
    if trial:
        lines.append(_command("notice", f"{trial.source}: {trial_summary(trial)}", {"title": "Real records"}))
    return "\n".join(lines) or tally(reviews[0])


def _annotations(review: Review, fails: bool) -> Iterator[str]:
    """Only what belongs to a failing contract is an error."""
    for change in review.changes:
        level = _LEVELS[RISKY if change.severity == BREAKING and not fails else change.severity]
        hit = [named(impact.consumer) for impact in review.impacted if change.path in impact.paths]
        message = f"{change.path}: {change.message}" + (f". Consumers: {'; '.join(hit)}" if hit else "")
        title = f"{review.contract.id}: {change.severity} for {change.impact}"
        yield _command(level, message, {**_position(review.new, change), "title": title})
    for requirement in review.required:
        position = _position(review.new, None)
        title = f"{review.contract.id}: required before merge"
        yield _command("error" if fails else "warning", requirement.message, {**position, "title": title})


def _position(contract: Contract | None, change: Change | None) -> dict[str, str]:
    """GitHub wants the path from the top of the checkout."""
    if contract is None:
        return {}
    if os.path.exists(contract.source):
        file = os.path.relpath(contract.source, os.environ.get("GITHUB_WORKSPACE") or os.curdir)
    else:
        file = contract.source.partition(":")[2]
    line = change.line_in(contract.lines) if change else contract.lines.get("version")
    return {"file": file, "line": str(line or 1)}


def _command(level: str, message: str, properties: dict[str, str]) -> str:
    listed = ",".join(
        f"{name}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25")
