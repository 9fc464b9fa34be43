"""Failures of a run. Bad data is never one of these: it is a verdict."""

import importlib
from types import ModuleType


class CovenantError(Exception):
    """The run cannot go on. The message names the cause and, where there is one, the fix."""


class UnavailableError(CovenantError):
    """A service that a verdict depends on is down. Nothing was judged: offer the same batch again."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CovenantError(
            f'{purpose} needs the "{extra}" extra. In a checkout of covenant-stream, '
            f'run: pip install ".[{extra}]"'
        ) from error


class InputError(Exception):
    """An input cannot be read on. `open_source` adds its name."""


class UnusableSchemaError(Exception):
    """An Avro or Protobuf schema is at fault, which says nothing of the payload."""


class Pending(UnavailableError):
    """The answer has not come yet. The call has done its waiting, so repeat it at once."""


class StillAskingError(Pending):
    """The registry has not failed, but the batch needs more answers than it has given so far."""
