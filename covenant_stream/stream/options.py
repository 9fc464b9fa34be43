"""The settings that every running gate has."""

from dataclasses import dataclass
from pathlib import Path

from covenant_stream.errors import CovenantError
from covenant_stream.stream.decoding.options import DecodingOptions

BREAKER_SAMPLE = 100
TRAIL_INTERVAL_MS = 60_000


@dataclass(frozen=True, kw_only=True)
class GateOptions(DecodingOptions):
    """Each field is named as its flag's parameter, and as its key in a worker's config file."""

    contract: Path
    model: str | None = None
    allow_unenforced: bool = False
    no_unique: bool = False
    no_fast_path: bool = False
    dlq_payload: str = "keep"
    breaker_limit: float | None = None
    breaker_sample: int = BREAKER_SAMPLE
    breaker_pause: int | None = None
    """Milliseconds, as is `trail_interval`."""
    shadow: Path | None = None
    require_version_bump: bool = False
    trail: Path | None = None
    trail_topic: str | None = None
    trail_interval: int = TRAIL_INTERVAL_MS

    def __post_init__(self) -> None:
        if self.breaker_limit is None and (self.breaker_pause or self.breaker_sample != BREAKER_SAMPLE):
            raise CovenantError("--breaker-sample and --breaker-pause need --breaker-limit")
        if self.trail and self.trail_topic:
            raise CovenantError("give one place for the trail: --trail FILE or --trail-topic TOPIC")
        if self.trail and self.trail.resolve() in {
            path.resolve() for path in (self.contract, self.shadow) if path
        }:
            raise CovenantError(f"--trail {self.trail} is a contract file; give the trail its own")
