"""Runs `covenant` as a user would."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
COVENANT = [sys.executable, "-m", "covenant_stream"]


def covenant(*arguments, stdin=b"", **options):
    """The finished process, with bytes in `stdout` and `stderr`, and the same as text in `out` and `err`."""
    done = subprocess.run(
        [*COVENANT, *map(str, arguments)], input=stdin, capture_output=True, check=False, **options
    )
    done.out = done.stdout.decode(errors="replace")
    done.err = done.stderr.decode(errors="replace")
    assert "Traceback" not in done.err, done.err
    return done
