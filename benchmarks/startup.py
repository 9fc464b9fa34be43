"""How long the commands that run on every pull request take, beside importing PyYAML."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import COVENANT, in_turn, measure
from benchmarks.orders import CONTRACT


def main():
    with TemporaryDirectory() as folder:
        changed = Path(folder, "orders.yaml")
        changed.write_text(CONTRACT.read_text().replace("min: 0", "min: 100").replace("1.2.0", "1.3.0"))
        commands = [
            [sys.executable, "-c", "import yaml"],
            [*COVENANT, "validate", CONTRACT],
            [*COVENANT, "diff", CONTRACT, changed],
        ]
        base, *ours = in_turn([partial(measure, command) for command in commands], rounds=30)
    for name, run in zip(("validate", "diff"), ours, strict=True):
        print(
            f"{name:<9} takes {run.cpu_seconds / base.cpu_seconds:.1f} times `python -c 'import yaml'`"
            f" ({run.cpu_seconds * 1000:.0f} ms against {base.cpu_seconds * 1000:.0f} ms)"
        )


if __name__ == "__main__":
    main()
