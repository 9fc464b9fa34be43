"""A real registry on loopback: Apicurio from Maven Central, in memory, by its Confluent-compatible API."""

import fcntl
import http.client
import subprocess
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.tools import free_port, require_tool, unavailable, wait_for

VERSION = "2.3.1.Final"
_API = "/apis/ccompat/v6"


def fetch(cache):
    home = cache / f"apicurio-{VERSION}"
    with open(cache / "apicurio.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.is_dir():
            _download(home)
    return home / f"apicurio-registry-app-{VERSION}-runner.jar"


def _download(home):
    artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
    command = [require_tool("mvn"), "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
    with tempfile.TemporaryDirectory(dir=home.parent) as work:
        done = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
        if done.returncode:
            unavailable(f"Maven could not fetch Apicurio Registry {VERSION}: {done.stdout[:400]}")
        with tarfile.open(next(Path(work).glob("*.tar.gz"))) as archive:
            for member in archive:
                if member.isfile() and member.name.endswith(".jar"):
                    name = Path(member.name)
                    target = Path(work, "home", "lib" if "lib" in name.parts else "", name.name)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(archive.extractfile(member).read())
        Path(work, "home").rename(home)


@contextmanager
def running(jar, folder):
    """Gives its URL."""
    port, log = free_port(), folder / "registry.log"
    settings = {
        "quarkus.http.host": "127.0.0.1",
        "quarkus.http.port": port,
        "registry.auth.enabled": "false",
        "registry.enable.sentry": "false",
    }
    java = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    with log.open("wb") as output:
        command = [*java, *(f"-D{name}={value}" for name, value in settings.items()), "-jar", jar]
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )

    def serving():
        assert process.poll() is None, log.read_text()[-3000:]
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
                connection.request("GET", f"{_API}/subjects")
                return connection.getresponse().status == 200
        except OSError:
            return False

    try:
        wait_for(serving, "Apicurio Registry", 180)
        yield f"http://127.0.0.1:{port}{_API}"
    finally:
        process.kill()
        process.wait()
