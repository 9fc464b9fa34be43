"""SHA-256, loaded on first use: OpenSSL adds 4 MB that a gate with clean records never needs."""

from typing import Any


def sha256(data: bytes | bytearray) -> Any:
    import hashlib

    return hashlib.sha256(data)
