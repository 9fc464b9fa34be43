from pathlib import Path

import click

from covenant_stream.cli.flags import FILE
from covenant_stream.contract.writing import inline
from covenant_stream.errors import CovenantError

_STARTER = """\
covenant: 1
id: {name}
version: 0.1.0 # a semantic version; `covenant diff` says which part a change must raise
owner: your-team@example.com

models:
  {name}:
    strict: true # a key that is not listed here is a violation
    fields:
      id: {{type: uuid, required: true, unique: true}}
      status: {{type: string, required: true, allowed: [created, paid, cancelled]}}
      amount_cents: {{type: integer, required: true, min: 0}}
      email: {{type: string, format: email, nullable: true}}
      tags: {{type: array, items: {{type: string, max_length: 40}}}}
      created_at: {{type: timestamp, required: true}}

policy:
  on_violation: block # or warn, which also lets the record through
"""


@click.command(
    epilog="""\b
Examples:
  covenant init
  covenant init contracts/payments.yaml
"""
)
@click.argument("path", default="covenant.yaml", type=FILE)
def command(path: Path) -> None:
    """Write a starter contract to PATH (covenant.yaml).

    To draft one from your own data, use `covenant infer`.
    """
    name = "events" if path.stem == "covenant" or not path.stem.strip() else path.stem
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_STARTER.format(name=inline(name)))
    except FileExistsError as error:
        raise CovenantError(f"{path} exists already; give another path") from error
    click.echo(f"Wrote {path}. Edit its fields, then run: covenant validate {path}")
