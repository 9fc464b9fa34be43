"""The settings that every running gate has."""

from dataclasses import dataclass
from pathlib import Path

from covenant_stream.stream.decoding.options import DecodingOptions


@dataclass(frozen=True, kw_only=True)
class GateOptions(DecodingOptions):
    """Each field is named as its flag's parameter, and as its key in a worker's config file."""

    contract: Path
    model: str | None = None
    allow_unenforced: bool = False
    no_unique: bool = False
    no_fast_path: bool = False
    dlq_payload: str = "keep"
