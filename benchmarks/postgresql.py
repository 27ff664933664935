"""A private PostgreSQL server on loopback, for the tests and the benchmarks."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

START_SECONDS = 60


def programs() -> Path | None:
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


class Server:
    def __init__(self, folder: Path, is_durable: bool) -> None:
        self._folder, self._is_durable = folder, is_durable
        self._password = secrets.token_hex(16)
        self._user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # it refuses root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(self._password)
        for path in (folder, folder / "password") if self._user else ():
            os.chown(path, self._user, -1)
        options = ["--username=warpsmith", "--pwfile=password", "--auth=scram-sha-256"]
        if self._run("initdb", *options, "--encoding=UTF8", "--no-locale", "--no-sync").wait():
            raise RuntimeError((folder / "log").read_text())

    def start(self) -> None:
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", f"--fsync={self._is_durable}"]
        self._process = self._run("postgres", *options)
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                return psycopg.connect(self.url("postgres")).close()
            time.sleep(0.05)
        raise RuntimeError((self._folder / "log").read_text())

    def kill(self) -> None:
        """All its processes, without warning."""
        with suppress(psutil.NoSuchProcess):
            server = psutil.Process(self._process.pid)
            server.suspend()  # or it would start new ones
            family = [*server.children(), server]
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(family, timeout=1)
        self._process.wait()

    def url(self, name: str) -> str:
        return f"postgresql://warpsmith:{self._password}@127.0.0.1:{self.port}/{name}"

    def new_database(self) -> str:
        name = f"warpsmith_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program: str, *options: str) -> subprocess.Popen[bytes]:
        if not (folder := programs()):
            raise SystemExit("PostgreSQL's server is not installed. On Debian it is `postgresql`.")
        with (self._folder / "log").open("a") as log:
            command = [folder / program, "-D", "data", *options]
            return subprocess.Popen(
                command, cwd=self._folder, user=self._user, stdout=log, stderr=log
            )


@contextmanager
def private_server(is_durable: bool = True) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="postgresql-", dir="/tmp") as folder:
        server = Server(Path(folder), is_durable)
        server.start()
        try:
            yield server
        finally:
            server.kill()
