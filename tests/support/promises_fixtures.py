import subprocess

import pytest


@pytest.fixture
def open_gate(tmp_path):
    """Makes a `Gate` on a contract's text, kept in `contract.yaml`; `gate.reload(text)` changes it."""
    from covenant_stream.config.gate import GateOptions
    from covenant_stream.gate.gate import Gate

    def open_gate(text, observers=(), wiring=None, **options):
        path = tmp_path / "contract.yaml"
        path.write_text(text)
        gate = Gate(GateOptions(contract=path, **options), observers, **(wiring or {}))

        def reload(text):
            path.write_text(text)
            return gate.refresh(force=True)

        gate.reload = reload
        return gate

    return open_gate


@pytest.fixture
def start_pipe(tmp_path):
    """Starts `covenant gate` with its input open; its output goes to `out` and its log to `err`."""
    from tests.support.cli import COVENANT

    processes = []

    def start(*arguments):
        with (tmp_path / "out").open("ab") as out, (tmp_path / "err").open("ab") as err:
            command = [*COVENANT, "gate", *map(str, arguments)]
            processes.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err, bufsize=0)
            )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdin.close()
