"""`covenant convert`."""

from pathlib import Path

import click

from covenant_stream.cli.flags import FILE
from covenant_stream.errors import CovenantError

_EPILOG = """\b
Examples:
  covenant convert orders.odcs.yaml -o orders.yaml
  covenant convert orders.schema.json --allow-unenforced
"""


@click.command(epilog=_EPILOG)
@click.argument("file", type=FILE)
@click.option("-o", "--out", type=FILE, help="The file to create, in place of standard output.")
@click.option(
    "--allow-unenforced",
    is_flag=True,
    help="Leave out the terms that cannot be enforced, and list them in a comment.",
)
def command(file: Path, out: Path | None, allow_unenforced: bool) -> None:
    """Rewrite an ODCS, JSON Schema or list-form contract in our format."""
    from covenant_stream.contract.documents import decode_source, read_source
    from covenant_stream.contract.loading import convert_contract, parse_contract
    from covenant_stream.contract.wording import printable
    from covenant_stream.contract.writing import write_document

    contract, document = convert_contract(read_source(file), str(file), allow_unenforced=allow_unenforced)
    notes = [printable(f"left out: {term.path}: {term.reason}") for term in contract.unenforced]
    converted = ("".join(f"# {note}\n" for note in notes) + write_document(document)).encode()
    # With every `$ref` written out, the result may be past a limit that its source was within.
    label = f"{file}, once converted"
    parse_contract(decode_source(converted, label), label)
    if out is None:
        click.echo(converted, nl=False)
    else:
        try:
            with out.open("xb") as created:
                created.write(converted)
        except FileExistsError as error:
            raise CovenantError(f"{printable(str(out))} exists; remove it or choose another --out") from error
    for note in notes:
        click.echo(f"covenant: warning: {note}", err=True)
