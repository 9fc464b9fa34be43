"""The flags of a running gate, in a pipe or between topics: one for each field of `GateOptions`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import click

from covenant_stream.cli.flags import FILE, Duration, contract_flags, section, setting, together
from covenant_stream.cli.flags.decoding import decoding_flags
from covenant_stream.contract.durations import format_duration
from covenant_stream.stream.options import BREAKER_SAMPLE, TRAIL_INTERVAL_MS, GateOptions


class _Share(click.ParamType):
    name = "SHARE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        share = click.FLOAT.convert(value, param, ctx)
        # Unlike `FloatRange`, this refuses NaN.
        if not 0 <= share < 1:
            self.fail(f'"{value}" is not a share from 0 to below 1, such as 0.5', param, ctx)
        return float(share)


_safety_flags = section(
    "Safe changes and the trail",
    setting("--breaker-limit", type=_Share(), help="Pause when more than this share of records is blocked."),
    setting(
        "--breaker-sample",
        type=click.IntRange(1, 1_000_000),
        default=BREAKER_SAMPLE,
        show_default=True,
        metavar="N",
        help="The fewest recent records that the share is taken of.",
    ),
    setting(
        "--breaker-pause",
        type=Duration(),
        help="Try again after this long.  [default: wait for a contract change or SIGUSR1]",
    ),
    setting(
        "--shadow", type=FILE, help="A candidate contract, which is only counted in metrics and --stats."
    ),
    setting(
        "--require-version-bump",
        is_flag=True,
        help="Refuse a reload whose version bump is too small for its changes.",
    ),
    setting("--trail", type=FILE, help="Append the enforcement log to this file."),
    setting("--trail-topic", metavar="TOPIC", help="Write the enforcement log to this Kafka topic."),
    setting(
        "--trail-interval",
        type=Duration(),
        default=format_duration(TRAIL_INTERVAL_MS),
        show_default=True,
        help="How often counts go to the enforcement log.",
    ),
)

verdict_flags = together(
    contract_flags(required=False),
    setting("--no-unique", is_flag=True, help="Skip the uniqueness rules."),
    setting(
        "--no-fast-path", is_flag=True, help="Parse every record. The verdicts are the same, only slower."
    ),
    setting(
        "--dlq-payload",
        type=click.Choice(["keep", "omit"]),
        default="keep",
        show_default=True,
        help="Whether dead letters hold the record. Without it, replay needs the raw topic to have it.",
    ),
    decoding_flags,
)
"""What decides a verdict. A command that only borrows a route's verdicts needs no more."""

gate_flags = together(verdict_flags, _safety_flags)


def gate_options(settings: Mapping[str, Any]) -> GateOptions:
    """Pick a gate's options out of a command's parameters."""
    if settings.get("contract") is None:
        raise click.UsageError(
            "no contract: give one with -c/--contract", click.get_current_context(silent=True)
        )
    names = {field.name for field in dataclasses.fields(GateOptions)}
    return GateOptions(**{name: value for name, value in settings.items() if name in names})
