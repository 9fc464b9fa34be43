"""A wait that is no outage."""

from covenant_stream.errors import UnavailableError


class Pending(UnavailableError):
    """The answer has not come yet. The call has done its waiting, so repeat it at once."""
