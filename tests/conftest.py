"""Every test runs in a network that has only loopback, with a WARPSMITH_HOME of its own."""

import ctypes
import fcntl
import gc
import json
import os
import socket
import struct
import subprocess
import sys
import textwrap
import threading
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

NEW_USER, NEW_NET = 0x10000000, 0x40000000
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def leave_the_network():
    """Must come before any thread starts, and so before torch is imported."""
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None).unshare(NEW_NET | (NEW_USER if user else 0)):
        return False
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    return True


def can_leave_the_network():
    """Tried in a child, since some systems allow the namespace and then refuse to set it up."""
    if not (child := os.fork()):
        try:
            os._exit(0 if leave_the_network() else 1)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


OFFLINE = can_leave_the_network() and leave_the_network()
gc.set_threshold(50_000)  # a full collection walks all of torch, Ray and Transformers
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
for name in list(os.environ):
    if name.startswith(("OPENAI_", "RAY_", "WARPSMITH_")) or name.lower().endswith("_proxy"):
        del os.environ[name]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="How often to judge each test candidate")


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("ray") and not OFFLINE:
        pytest.skip("Ray is tested only inside a network namespace, and none can be made here")


@pytest.fixture(scope="session", autouse=True)
def shared_home(tmp_path_factory):
    """For fixtures that outlive a test. Its cache spares every test torch.compile's first run."""
    home = tmp_path_factory.mktemp("home")
    (home / "cache").mkdir()
    os.environ["WARPSMITH_HOME"] = str(home)
    os.environ["XDG_CACHE_HOME"] = str(home / "cache")
    return home


@pytest.fixture(autouse=True)
def home(shared_home, tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    (home / "cache").symlink_to(shared_home / "cache")
    monkeypatch.setenv("WARPSMITH_HOME", str(home))
    return home


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def warpsmith():
    """Runs the real command in a process of its own."""

    def run(*words, status=0, **environment):
        result = subprocess.run(
            [sys.executable, "-m", "warpsmith", *map(str, words)],
            env={**os.environ, **{name: str(value) for name, value in environment.items()}},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.fixture
def warpsmith_here(monkeypatch):
    """Runs a command in this process, and without Ray, which saves up to half a minute."""
    from typer.testing import CliRunner

    from warpsmith.cli import app
    from warpsmith.workers.workers import open_workers

    def run(*words, status=0, **environment):
        result = CliRunner().invoke(
            app, [*map(str, words)], env=environment, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    without_ray = partial(open_workers, one_is_enough=True)
    monkeypatch.setattr("warpsmith.agent.optimize.open_workers", without_ray)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the handlers stay pytest's
    return run


@pytest.fixture
def database(home):
    from warpsmith.storage.database import Database

    with closing(Database()) as database:
        yield database


@pytest.fixture(scope="session")
def postgresql():
    from benchmarks.postgresql import private_server, programs

    if not programs():
        pytest.skip("needs PostgreSQL's server")
    with private_server(is_durable=False) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def any_database(request, home, monkeypatch):
    """An empty one of each kind, which commands use too."""
    from warpsmith.storage.database import Database

    if request.param == "postgresql":
        url = request.getfixturevalue("postgresql").new_database()
        monkeypatch.setenv("WARPSMITH_DATABASE_URL", url)
    with closing(Database()) as database:
        yield database


@pytest.fixture
def context_file(tmp_path):
    """Writes a context around the body of `def reference(x)`."""

    def write(
        body="return x.tanh()",
        inputs='{"x": Tensor("rows", "columns", dtype=torch.float32)}',
        workloads='[{"rows": 16, "columns": 256}]',
        parameters="x",
        more="",
        name="mine",
    ):
        path = tmp_path / f"{name}.py"
        path.write_text(
            "import torch\n"
            "from warpsmith import *\n"
            f"def reference({parameters}):\n{textwrap.indent(body, '    ')}\n"
            f"context = Context(reference, inputs={inputs}, workloads={workloads}, {more})\n"
        )
        return path

    return write


class ScriptedProvider(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer = self.server.script.pop(0)
        answer = answer() if callable(answer) else answer
        if isinstance(answer, str):
            answer = 200, {"choices": [{"message": {"content": answer}, "finish_reason": "stop"}]}
        if answer:
            self.respond(*answer)

    def do_GET(self):
        self.respond(self.server.listing_status, {})

    def respond(self, status, body, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        for header in (headers or {}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def provider(monkeypatch):
    """A chat server whose `script` holds its answers.

    Each is a text, a status with a body and perhaps headers, None to hang up, or a function that
    gives one of those.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedProvider) as server:
        server.script, server.requests, server.listing_status = [], [], 200
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield server
        server.shutdown()
