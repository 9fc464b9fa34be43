"""The flags that say how payloads are read: one for each field of `DecodingOptions`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import click

from covenant_stream.cli.flags import FILE, section, setting
from covenant_stream.stream.decoding.options import UNAVAILABLE_VALUE, DecodingOptions

decoding_flags = section(
    "Schema Registry and Debezium",
    setting("--schema-registry", metavar="URL", help="Read Avro, Protobuf and JSON Schema values with it."),
    setting("--schema-registry-user", metavar="NAME", help="For basic authentication."),
    setting("--schema-registry-password", metavar="TEXT", help="Prefer the variable, or a file."),
    setting("--schema-registry-password-file", type=FILE, help="Holds the password."),
    setting(
        "--schema-registry-token", metavar="TEXT", help="A bearer token. Prefer the variable, or a file."
    ),
    setting("--schema-registry-token-file", type=FILE, help="Holds the token; read again for each request."),
    setting(
        "--schema-registry-header",
        metavar="NAME=VALUE",
        multiple=True,
        help="An extra HTTP header, such as target-sr-cluster=lsrc-123. Repeatable.",
    ),
    setting("--schema-registry-ca", type=FILE, help="The certificates to trust, in place of the system's."),
    setting("--schema-registry-cert", type=FILE, help="A client certificate, for mutual TLS."),
    setting("--schema-registry-key", type=FILE, help="The client certificate's key."),
    setting(
        "--trust-schema-not-found",
        is_flag=True,
        help="An unknown schema id is a violation even if the registry has not yet given any schema.",
    ),
    setting("--framed-only", is_flag=True, help="With a registry, a plain JSON value is a violation too."),
    setting(
        "--envelope",
        type=click.Choice(["none", "debezium"]),
        default="none",
        show_default=True,
        help="With debezium, the contract applies to the row in each change event.",
    ),
    setting(
        "--debezium-type",
        metavar="COLUMN=TYPE",
        multiple=True,
        help="How a column is encoded in events that have no schema, such as price=Decimal:2 or "
        "created_at=MicroTimestamp. Repeatable.",
    ),
    setting(
        "--debezium-placeholder",
        metavar="TEXT",
        default=UNAVAILABLE_VALUE,
        show_default=True,
        help="The connector's unavailable.value.placeholder: text, or hex: and its bytes.",
    ),
)


def decoding_options(settings: Mapping[str, Any]) -> DecodingOptions:
    """Pick the decoding options out of a command's parameters."""
    names = (field.name for field in dataclasses.fields(DecodingOptions))
    return DecodingOptions(**{name: settings[name] for name in names})
