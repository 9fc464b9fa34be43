"""The text that goes with each committed offset, which Kafka calls its metadata."""

import re
from typing import NamedTuple

_FORMATS = re.compile(
    r"covenant:(?:1|2 topic-id=(?P<topic_id>\S+) to=(?P<valid>\S+))(?: claims-from=(?P<claims>[0-9]{1,19}))?"
)


class CommitNote(NamedTuple):
    """Format 1 has only `claims_from`. Text in no known format, as after an operator's reset, has nothing."""

    topic_id: str | None = None
    """The id of the raw topic that the offset is in."""
    valid: str | None = None
    """The validated topic that the records before the offset went to."""
    claims_from: int | None = None
    """The changelog offset that a restore starts from."""

    @classmethod
    def read(cls, text: str | None) -> "CommitNote":
        match = _FORMATS.fullmatch(text or "")
        if match is None:
            return cls()
        return cls(match["topic_id"], match["valid"], int(match["claims"]) if match["claims"] else None)

    @property
    def text(self) -> str:
        head = "1" if self.topic_id is None else f"2 topic-id={self.topic_id} to={self.valid}"
        return f"covenant:{head}" + ("" if self.claims_from is None else f" claims-from={self.claims_from}")
