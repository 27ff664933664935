import os
import signal
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from warpsmith.errors import InvalidTask, WorkerFailed
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.workers.pipeline import Orders, judge_all
from warpsmith.workers.workers import ask, open_workers

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def workers(shared_home):
    with open_workers("cpu") as workers:
        yield workers


def test_each_request_is_answered_by_another_process(workers):
    answers = dict(workers.map([lambda _, n=n: (n * n, os.getpid()) for n in range(3)]))
    assert [answers[n][0] for n in range(3)] == [0, 1, 4]
    assert answers[0][1] != os.getpid()


def test_ray_listens_on_loopback_only(workers):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
    assert listening
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_an_error_arrives_as_itself(workers, context_file):
    task = Task.of(read_target(str(context_file("return x @ x"))), "cpu", 10)
    with pytest.raises(InvalidTask, match=r"^The reference of mine"):
        ask(workers, partial(Evaluator.baseline, task=task))


def test_a_killed_worker_is_replaced(workers):
    first = ask(workers, lambda _: os.getpid())
    os.kill(first, signal.SIGKILL)
    assert ask(workers, lambda _: os.getpid()) != first


def test_a_worker_that_keeps_dying_ends_in_a_message(workers):
    with pytest.raises(WorkerFailed, match="warpsmith doctor"):
        ask(workers, lambda _: os._exit(1))


def test_ray_address_puts_a_check_on_that_cluster(workers, warpsmith, tmp_path):
    import ray

    token = ask(workers, lambda _: os.environ["RAY_AUTH_TOKEN"])
    cluster = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
    }
    cluster["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    (tmp_path / "same.py").write_text("def run(x):\n    return x.clone()\n")
    # Without a compiler on this side, only the cluster can have judged it.
    result = warpsmith("check", "softmax", tmp_path / "same.py", status=1, CXX="absent", **cluster)
    assert "incorrect" in result.stdout


def test_entries_are_built_on_the_cluster_and_each_gets_its_own_verdict(workers, context_file):
    task = Task.of(read_target(context_file()), "cpu", 60)
    native = "def build(toolchain):\n    toolchain.cpp('int unused;')\n"
    bodies = {"correct": "x.tanh()", "incorrect": "x.sin()", "crashed": "x.absent"}
    entries = [
        Entry(
            candidate=Candidate(name=name, source=f"{native}run = lambda x: {body}", origin="user")
        )
        for name, body in bodies.items()
    ]
    as_gpu = workers.device.model_copy(update={"type": "cuda", "architecture": "sm_90"})
    building = SimpleNamespace(device=as_gpu, build=workers.build, map=workers.map)
    orders = Orders(building, "examine", task)
    orders.place(entries[1:])
    built = {entry.candidate.name: bool(builds) for entry, builds in orders.collect(entries)}
    assert built == {"correct": False, "incorrect": True, "crashed": True}
    judged = judge_all(building, "examine", task, entries)
    assert {e.candidate.name: found.verdict for e, found in judged} == {n: n for n in bodies}
