"""Where our types and formats part from the JSON Schema Test Suite, for the tests and docs/rules.md."""

from typing import NamedTuple


class Difference(NamedTuple):
    name: str
    ours: bool
    """Whether we accept the texts."""
    texts: tuple[str, ...]
    reason: str


DIFFERENCES = (
    Difference(
        "timestamp",
        True,
        ("1998-12-31T23:58:60Z", "1998-12-31T22:59:60Z"),
        "As in Covenant, any minute may have a second 60. `rfc3339_timestamp` is exact.",
    ),
    Difference(
        "time",
        True,
        ("12:00:00", "12:00:00.52"),
        "SQL and Parquet times have no offset. `rfc3339_time` is exact.",
    ),
    Difference(
        "uri",
        True,
        (
            "https://[@example.org/test.txt",
            *(f"https://example.org/foobar{odd}.txt" for odd in ("®", "\\", '"', "<>", "{}", "^", "`", "|")),
            *(f"http://example.com{odd}" for odd in ("/%6G", "/%A", "/%", ":abc/path")),
            "http://[::ffff:01.2.3.4]",
            "http:/[::1]",
        ),
        "As in Covenant, only white space is ruled out after the scheme. `rfc3986_uri` is exact.",
    ),
    Difference(
        "email",
        True,
        (
            ".test@example.com",
            "test.@example.com",
            "te..st@example.com",
            "joe.bloggs@invalid=domain.com",
            "joe.bloggs@[127.0.0.300]",
        ),
        "As in Covenant, the characters on either side of the `@` are free. `rfc5321_email` is exact.",
    ),
    Difference(
        "email",
        False,
        ('"joe bloggs"@example.com', '"joe@bloggs"@example.com', "joe.bloggs@[IPv6:::1]"),
        "As in Covenant, quotes excuse no space or second `@`, and a domain needs a dot.",
    ),
)
