"""Flags and value types that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from covenant_stream.contract.durations import parse_duration

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
_SECTION_OF: dict[click.Parameter, str] = {}


class Address(click.ParamType):
    """`HOST:PORT` as a pair, or `off` as None."""

    name = "HOST:PORT"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, tuple):
            return value
        if value == "off":
            return None
        host, colon, port = str(value).rpartition(":")
        if not (colon and host and port.isascii() and port.isdigit() and int(port) < 65536):
            self.fail(f'"{value}" is not HOST:PORT, such as 127.0.0.1:9464, or off', param, ctx)
        return host.strip("[]"), int(port)


class Duration(click.ParamType):
    """`90s`, `15m` or `PT1H` as milliseconds."""

    name = "DURATION"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def setting(*names: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that also comes from its `COVENANT_*` variable."""
    flag = next(name for name in names if name.startswith("--"))
    variable = "COVENANT_" + flag[2:].upper().replace("-", "_")
    return click.option(*names, envvar=variable, **attributes)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def section(title: str, *decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Flags that a `Sectioned` command's help lists under a title of their own."""

    def apply(command: Command) -> Command:
        earlier = len(getattr(command, "__click_params__", ()))
        flagged: Any = together(*decorators)(command)
        for flag in flagged.__click_params__[earlier:]:
            _SECTION_OF.setdefault(flag, title)
        return command

    return apply


class Sectioned(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": [], "Kafka": []}
        for flag in self.get_params(ctx):
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                sections.setdefault(_SECTION_OF.get(flag, "Options"), []).append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def format_flag(*choices: str) -> Callable[[Command], Command]:
    """`--format`, passed as `output_format`; the first choice is the default."""
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(choices),
        default=choices[0],
        show_default=True,
        help="Output format.",
    )


log_format_flag = setting(
    "--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True, help="Log format."
)
allow_unenforced_flag = setting(
    "--allow-unenforced",
    is_flag=True,
    help="Accept a contract in another dialect with terms that cannot be enforced; verdicts are partial.",
)


def contract_flags(required: bool = True) -> Callable[[Command], Command]:
    return together(
        setting("-c", "--contract", type=FILE, required=required, help="The contract file."),
        setting("-m", "--model", metavar="NAME", help="The model to enforce; needed if there are several."),
        allow_unenforced_flag,
    )
