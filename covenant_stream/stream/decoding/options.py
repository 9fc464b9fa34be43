"""How a topic's or a pipe's payloads are read, when they are not plain JSON records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

UNAVAILABLE_VALUE = "__debezium_unavailable_value"


@dataclass(frozen=True, kw_only=True)
class DecodingOptions:
    """Each field is named as its flag's parameter, and as its key in a worker's config file."""

    # The URL may hold a password.
    schema_registry: str | None = field(default=None, repr=False)
    schema_registry_user: str | None = None
    schema_registry_password: str | None = field(default=None, repr=False)
    schema_registry_password_file: Path | None = None
    schema_registry_token: str | None = field(default=None, repr=False)
    schema_registry_token_file: Path | None = None
    schema_registry_header: Sequence[str] = field(default=(), repr=False)
    """Each is `NAME=VALUE`."""
    schema_registry_ca: Path | None = None
    schema_registry_cert: Path | None = None
    schema_registry_key: Path | None = None
    trust_schema_not_found: bool = False
    framed_only: bool = False
    envelope: str = "none"
    debezium_type: Sequence[str] = ()
    """Each is `COLUMN=TYPE`."""
    debezium_placeholder: str = UNAVAILABLE_VALUE
