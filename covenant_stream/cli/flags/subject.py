"""The flags that name a registry's subject in place of a contract's file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from covenant_stream.cli.flags import flags_of, together
from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.config.settings import fill, settings_of

if TYPE_CHECKING:
    from covenant_stream.contract.model import Contract

subject_flags = together(
    click.option("--subject", metavar="NAME", help="Read this subject of the registry, in place of FILE."),
    click.option(
        "--subject-version", type=click.IntRange(1), metavar="N", help="Its version.  [default: the latest]"
    ),
    flags_of(DecodingOptions, *(name for name in settings_of(DecodingOptions) if "schema_registry" in name)),
)


def contract_from(
    file: Path | None, settings: Mapping[str, Any], allow_unenforced: bool
) -> tuple[Contract, Any]:
    """The contract in the file or the subject, and its `covenant: 1` document."""
    from covenant_stream.contract.documents import read_source
    from covenant_stream.contract.loading import convert_contract

    subject, version = settings["subject"], settings["subject_version"]
    if file is not None and subject is None and version is None:
        return convert_contract(read_source(file), str(file), allow_unenforced=allow_unenforced)
    if file is not None or not (subject and settings["schema_registry"]):
        message = "give either FILE, or --subject with --schema-registry"
        raise click.UsageError(message, click.get_current_context())
    from covenant_stream.formats.registry_client import RegistryClient
    from covenant_stream.formats.subjects import convert_subject

    return convert_subject(
        RegistryClient(fill(DecodingOptions, settings)), subject, version, allow_unenforced
    )
