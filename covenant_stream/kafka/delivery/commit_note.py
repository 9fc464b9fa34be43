"""The text that goes with each committed offset, which Kafka calls its metadata."""

import re
from typing import NamedTuple

_FORMATS = re.compile(
    r"covenant:(?:1|[23] topic-id=(?P<topic_id>\S+) to=(?P<valid>\S*))"
    r"(?: started-at=(?P<start>[0-9]{1,19}))?(?: claims-from=(?P<claims>[0-9]{1,19}))?"
)


class CommitNote(NamedTuple):
    """Format 1 has only `claims_from`. Text in no known format, as after an operator's reset, has nothing."""

    topic_id: str | None = None
    """The id of the raw topic that the offset is in."""
    valid: str | None = None
    """The validated topic that the records before the offset went to; empty if they were only observed."""
    claims_from: int | None = None
    """The changelog offset that a restore starts from."""
    started_at: int | None = None
    """Where `--start-at` had the group begin. The records before it were never judged."""

    @classmethod
    def read(cls, text: str | None) -> "CommitNote":
        match = _FORMATS.fullmatch(text or "")
        if match is None:
            return cls()
        claims, start = (int(digits) if digits else None for digits in match.group("claims", "start"))
        return cls(match["topic_id"], match["valid"], claims, start)

    @property
    def text(self) -> str:
        """In the oldest format that holds it all."""
        version = 3 if self.started_at or not self.valid else 2
        head = "1" if self.topic_id is None else f"{version} topic-id={self.topic_id} to={self.valid}"
        head += f" started-at={self.started_at}" if self.started_at else ""
        return f"covenant:{head}" + ("" if self.claims_from is None else f" claims-from={self.claims_from}")
