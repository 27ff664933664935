"""The service's app with its tokens, and clients for it. No runner takes its jobs."""

import socket
import threading

import pytest
import uvicorn
from starlette.testclient import TestClient

from warpsmith.evaluators.evaluation import Baseline, Entry, Evaluation, Lead, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.service.app import create_app
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Attempt, Route
from warpsmith.storage.tables import ApprovalRow, RunRow
from warpsmith.storage.tokens import add_token

URL = "http://127.0.0.1:8080"


@pytest.fixture
def write_token(database):
    return add_token(database, "writer", "write")


@pytest.fixture
def read_token(database):
    return add_token(database, "reader", "read")


@pytest.fixture
def app(database):
    return create_app(database, "127.0.0.1")


@pytest.fixture
def stranger(app):
    """A client without a token. It does not follow redirects."""
    with TestClient(app, base_url=URL, follow_redirects=False) as client:
        yield client


@pytest.fixture
def client(app, write_token):
    """One with a write token."""
    headers = {"Authorization": f"Bearer {write_token}"}
    with TestClient(app, base_url=URL, headers=headers, follow_redirects=False) as client:
        yield client


class Served:
    """The app on a real port, which it keeps when it is started again."""

    def __init__(self, app):
        self._app, self.port = app, 0

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = uvicorn.Server(uvicorn.Config(self._app, ws="none", log_config=None))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture
def served(app, write_token, monkeypatch):
    """Commands speak to it, with a write token."""
    served = Served(app)
    served.start()
    monkeypatch.setenv("WARPSMITH_URL", served.url)
    monkeypatch.setenv("WARPSMITH_TOKEN", write_token)
    yield served
    served.stop()


@pytest.fixture(scope="session")
def softmax_on_cpu():
    from warpsmith.evaluators.machine import describe_device

    return Task.of(read_target("softmax"), "cpu", 10), describe_device("cpu")


@pytest.fixture
def searched(database, softmax_on_cpu):
    """Stores a run of softmax in which one kernel won, and gives its number.

    The kernel then `becomes` a release, or an approval in that state, or with None nothing.
    """
    task, device = softmax_on_cpu

    def store(source="run = 1\n", becomes="release", time=1.0, status="finished", **columns):
        baseline = Baseline(floor=0.5, eager=3, compiled=2)
        figures = {"time": time, "lower_bound": 1.5, "wall": 1, "baseline_wall": 1}
        lead = Lead(workload=0, baseline=baseline, evidence="clock", **figures)
        candidate = Candidate(name="mine", source=source, origin=columns.pop("origin", "model"))
        evaluation = Evaluation(stage="confirm", verdict="correct", reason="", leads=[lead])
        journal = Journal(database, add_run(database, "optimize", task, device, Plan(model="m")))
        journal.add_attempt(Attempt(candidate=candidate, evaluation=evaluation), [lead])
        entry = Entry(candidate=candidate)
        route = Route(workload=task.workloads[0], runs="winner", entry=entry, lead=lead)
        if becomes == "release":
            journal.add_release([route])
        journal.end(status)
        with database.transaction() as session:
            if becomes not in ("release", None):
                routes = [route.model_dump(mode="json") | {"waits_after": 0}]
                place = {"name": "softmax", "device_kind": device.kind, "run_id": journal.run}
                session.add(ApprovalRow(**place, routes=routes, state=becomes))
            for name, value in columns.items():
                setattr(session.get_one(RunRow, journal.run), name, value)
        return journal.run

    return store
