"""The flags of a running gate, in a pipe or between topics: one for each field of `GateOptions`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import click

from covenant_stream.cli.decoding_flags import decoding_flags
from covenant_stream.cli.flags import contract_flags, setting, together
from covenant_stream.stream.options import GateOptions

gate_flags = together(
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
        help="Whether dead letters hold the record. Without it they cannot be replayed.",
    ),
    decoding_flags,
)


def gate_options(settings: Mapping[str, Any]) -> GateOptions:
    """Pick a gate's options out of a command's parameters."""
    if settings.get("contract") is None:
        raise click.UsageError(
            "no contract: give one with -c/--contract", click.get_current_context(silent=True)
        )
    return GateOptions(**{field.name: settings[field.name] for field in dataclasses.fields(GateOptions)})
