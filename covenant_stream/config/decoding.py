"""How a topic's or a pipe's payloads are read, when they are not plain JSON records."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from covenant_stream.config.settings import FILE, SWITCH, choice, setting


@dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    # The URL may hold a password.
    schema_registry: str | None = setting(
        "URL", "Read Avro, Protobuf and JSON Schema values with it.", secret=True
    )
    schema_registry_user: str | None = setting("NAME", "For basic authentication.")
    schema_registry_password: str | None = setting("TEXT", "Prefer the variable, or a file.", secret=True)
    schema_registry_password_file: Path | None = setting(FILE, "Holds the password.")
    schema_registry_token: str | None = setting(
        "TEXT", "A bearer token. Prefer the variable, or a file.", secret=True
    )
    schema_registry_token_file: Path | None = setting(FILE, "Holds the token; read again for each request.")
    schema_registry_header: Sequence[str] = setting(
        "NAME=VALUE", "An extra HTTP header, such as target-sr-cluster=lsrc-123. Repeatable.", (), secret=True
    )
    schema_registry_ca: Path | None = setting(FILE, "The certificates to trust, in place of the system's.")
    schema_registry_cert: Path | None = setting(FILE, "A client certificate, for mutual TLS.")
    schema_registry_key: Path | None = setting(FILE, "The client certificate's key.")
    trust_schema_not_found: bool = setting(
        SWITCH,
        "An unknown schema id is a violation even if the registry has not yet given any schema.",
        False,
    )
    framed_only: bool = setting(SWITCH, "With a registry, a plain JSON value is a violation too.", False)
    envelope: str = setting(
        choice("none", "cloudevents", "connect", "debezium"),
        "Apply the contract to what each record wraps: a CloudEvent's data, a Kafka Connect row, "
        "or the row in a Debezium change event.",
        "none",
    )
    debezium_type: Sequence[str] = setting(
        "COLUMN=TYPE",
        "How a column is encoded in events that have no schema, such as price=Decimal:2 or "
        "created_at=MicroTimestamp. Repeatable.",
        (),
    )
    debezium_placeholder: str = setting(
        "TEXT",
        "The connector's unavailable.value.placeholder: text, or hex: and its bytes.",
        "__debezium_unavailable_value",
    )

    @property
    def has_rows(self) -> bool:
        """Whether each record is the latest state of a database row."""
        return self.envelope in ("connect", "debezium")
