"""The connection to a shared uniqueness store: its URL, its scripts, and what its failures mean."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from covenant_stream.errors import CovenantError, UnavailableError, import_extra

log = logging.getLogger(__name__)

_SCHEMES = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss", "unix": "unix"}
_CONNECT_SECONDS = 3
_REPLY_SECONDS = 10
_PASSING_STATES = re.compile(r"\b(BUSY|MISCONF|NOREPLICAS|OOM|READONLY|MASTERDOWN|LOADING)\b")
_BAD_URL = (
    "the unique store's URL is not valid: write redis://[USER:PASSWORD@]HOST[:PORT][/DB] "
    "(rediss:// for TLS), with any of / ? # @ [ ] % in the password percent-encoded, "
    "and only options that redis-py knows"
)


class RedisStore:
    """No message or traceback from here holds the URL's password."""

    def __init__(self, url: str) -> None:
        self._redis = import_extra("redis", "redis", "a shared uniqueness store")
        try:
            url, self.address, self._secrets = _read_url(url)
            self._client = self._open(url)
        except (ValueError, TypeError):
            raise CovenantError(_BAD_URL) from None
        folder = files(__package__) / "redis_scripts"
        shared = (folder / "store.lua").read_text("utf-8")
        self._scripts = {
            name: self._client.register_script(shared + (folder / f"{name}.lua").read_text("utf-8"))
            for name in ("reserve", "settle")
        }

    def run(self, script: str, key: str, *arguments: int | bytes) -> Any:
        with self._explained():
            return self._scripts[script]([key], arguments)

    def check_server(self) -> None:
        with self._explained():
            try:
                info = self._client.info()
            except self._redis.ResponseError:
                return  # Hosted servers and narrow ACLs may withhold INFO, which is only advice here.
        if info.get("cluster_enabled"):
            raise CovenantError(
                f"the unique store at {self.address} is a Redis Cluster: use a single primary"
            )
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            log.warning(
                "the unique store at %s evicts keys when full, and a repeat of one would pass unnoticed: "
                "set its maxmemory-policy to noeviction",
                self.address,
            )

    def close(self) -> None:
        self._client.close()

    def _open(self, url: str) -> Any:
        client = self._redis.Redis.from_url(
            url,
            socket_connect_timeout=_CONNECT_SECONDS,
            socket_timeout=_REPLY_SECONDS,
            # The caller retries, between polls, so that an outage does not cost it its partitions.
            retry=self._redis.retry.Retry(self._redis.backoff.NoBackoff(), 0),
        )
        pool = client.connection_pool
        pool.connection_kwargs["decode_responses"] = False
        with self._explained():
            pool.connection_class(**pool.connection_kwargs)  # Refuses unknown options; it does not connect.
        return client

    @contextmanager
    def _explained(self) -> Iterator[None]:
        errors = self._redis.exceptions
        try:
            yield
        except errors.RedisError as error:
            store, reason = f"the unique store at {self.address}", str(error)
            for secret in self._secrets:
                reason = reason.replace(secret, "***")
            if isinstance(error, errors.AuthenticationError):
                raise UnavailableError(f"{store} refused the user name or password in its URL") from None
            passing = (
                errors.ConnectionError,
                errors.TimeoutError,
                errors.ReadOnlyError,
                errors.OutOfMemoryError,
                errors.MasterDownError,
            )
            if isinstance(error, passing) or _PASSING_STATES.search(str(error)):
                # After a failover the address leads to the new primary, but only for a new connection.
                self._client.connection_pool.disconnect()
                raise UnavailableError(f"{store} is unavailable: {reason}") from None
            raise CovenantError(f"{store} refused a request: {reason}") from None


def _read_url(url: str) -> tuple[str, str, list[str]]:
    """The URL as redis-py takes it, an address that is safe to show, and its secrets."""
    parts = urlsplit(url)
    options = parse_qs(parts.query)
    # An @ after the host means that a / ? or # in the password was taken for the host's end.
    if parts.scheme not in _SCHEMES or "@" in parts.path + parts.query or parts.fragment:
        raise ValueError
    if parts.scheme == "unix":
        address = parts.path
    elif parts.hostname and re.fullmatch(r"/?\d*", parts.path):
        address = f"{parts.hostname}:{parts.port or 6379}"
    else:
        raise ValueError
    secrets = [unquote(parts.password or ""), *options.get("password", []), *options.get("ssl_password", [])]
    return _SCHEMES[parts.scheme] + ":" + url.partition(":")[2], address, [text for text in secrets if text]
