"""Keeps a command from writing over one of its own other files."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from covenant_stream.errors import CovenantError


def require_distinct(files: Mapping[str, Path | int | None]) -> None:
    """Keys say what each path or descriptor is for. Pipes and devices may be shared."""
    roles: dict[object, str] = {}
    for role, file in files.items():
        identity = None if file is None else _identity(file)
        if identity is not None and (other := roles.setdefault(identity, role)) != role:
            raise CovenantError(f"{role} is the same file as {other}; give each its own")


def _identity(file: Path | int) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None if isinstance(file, int) else os.path.realpath(file)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
