"""On a real Ray of several nodes. Their devices are simulated, unless a test says otherwise."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from warpsmith.errors import NoDevice, WorkerFailed
from warpsmith.evaluators.evaluation import Entry, Evaluation, Task, Verdict
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.order import Order
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.workers.offers import watch_offers
from warpsmith.workers.workers import ask, open_workers

pytestmark = pytest.mark.ray
PATIENCE = 240


@pytest.fixture(scope="module")
def cluster(shared_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        from simulated import simulated_cluster

        with simulated_cluster() as cluster:
            patch.setattr("warpsmith.workers.holdings.TICK_SECONDS", 0.1)
            patch.setattr("warpsmith.workers.holdings.PAUSE_SECONDS", 0.2)
            cluster.add(gpus=2, kind="Pair")
            cluster.add(kind="Lone")
            yield cluster


@pytest.fixture
def aside():
    """Its threads are not waited for, so that a test which fails does not hang."""
    threads = ThreadPoolExecutor(4)
    yield threads.submit
    threads.shutdown(wait=False)


@contextmanager
def another_run(asked):
    """A process joins a cluster only once, so this one must have joined."""
    from warpsmith.workers.pool import _open
    from warpsmith.workers.tenure import Shared

    with _open(Shared(os.environ["RAY_ADDRESS"], asked)) as pool:
        yield pool


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Gate:
    """Its request says where it runs, and waits there until the gate opens."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder = folder

        def request(_):
            import ray

            place = ray.get_runtime_context().get_node_id(), os.getpid()
            (folder / "at-{}-{}".format(*place)).touch()
            while not (folder / "open").exists():
                time.sleep(0.02)
            return place

        self.request = request

    def places(self, count=1):
        until(lambda: len(list(self._folder.glob("at-*"))) >= count)
        names = (path.name.split("-") for path in self._folder.glob("at-*"))
        return {(node, int(pid)) for _, node, pid in names}

    def open(self):
        (self._folder / "open").touch()


def free(resource):
    import ray

    return ray.available_resources().get(resource, 0)


def test_offers_follow_the_nodes_and_a_head_without_cpus_offers_nothing(cluster):
    def kinds():
        return {(each.type, each.kind, each.count, each.busy) for each in next(offers)}

    usual = {("cuda", "Pair", 2, 0), ("cpu", "Lone", 1, 0)}
    with closing(watch_offers()) as offers:
        assert kinds() == usual
        with pytest.raises(NoDevice, match="1 × Lone, 2 × Pair"), another_run("H100"):
            pass
        with another_run("cuda"):
            until(lambda: ("cuda", "Pair", 2, 1) in kinds())
        node = cluster.add(gpus=4, kind="Newcomer")
        until(lambda: kinds() == {*usual, ("cuda", "Newcomer", 4, 0)})
        cluster.kill(node)
        until(lambda: kinds() == usual)


def test_a_backlog_spreads_to_a_new_node_and_its_loss_costs_a_retry(
    cluster, aside, tmp_path, monkeypatch, capsys
):
    def has_told_of_the_loss():
        said = capsys.readouterr()
        assert not said.out  # which --json needs for itself
        return "dead" in said.err

    gate = Gate(tmp_path)
    with open_workers("Pair") as workers:
        answers = aside(dict, workers.map([gate.request] * 4))
        first = gate.places(2)
        node = cluster.add(gpus=1, kind="Pair")
        assert [place[0] for place in gate.places(3) - first] == [node.node_id]

        slow = Order(
            source="1", problem=None, configs=(), calls=(), device=workers.device, timeout=9
        )
        builders = workers._holdings.building._builders
        until(lambda: node.node_id in builders)
        builds = [workers.build(slow) for _ in range(2)]
        until(lambda: builders[node.node_id].orders)
        cluster.kill(node)
        gate.open()
        assert sorted(answers.result(PATIENCE)) == [0, 1, 2, 3]
        assert set(answers.result().values()) == first
        assert {build.result(PATIENCE) for build in builds} == {node for node, _ in first}

        until(has_told_of_the_loss)
        monkeypatch.setattr("warpsmith.workers.holdings.KEEP_SECONDS", 0)
        until(lambda: free("GPU") == 1)
        assert ask(workers, gate.request) in first  # the last stays warm


def test_a_busy_run_makes_room_for_a_second_and_grows_again_after_it(cluster, aside, tmp_path):
    gate, pids = Gate(tmp_path), []

    def work():
        for _, pid in first.map([lambda _: time.sleep(0.05) or os.getpid()] * 20_000):
            pids.append(pid)
            if len(set(pids)) == 3:
                return

    with open_workers("Pair") as first:
        working = aside(work)
        until(lambda: len(set(pids)) == 2)
        with another_run("Pair") as second:
            held = aside(ask, second, gate.request)
            gate.places()
            before = len(pids)
            until(lambda: len(pids) > before + 3)
            assert len(set(pids[before:])) == 1
            gate.open()
            held.result(PATIENCE)
        working.result(PATIENCE)


def test_two_runs_take_turns_on_one_cpu_and_never_have_it_at_once(cluster, aside, monkeypatch):
    def span(_):
        start = time.monotonic()
        time.sleep(0.05)
        return start, time.monotonic()

    def work():
        for _, found in first.map([span] * 20_000):
            spans.append(found)
            if theirs and found > theirs[-1]:
                return

    monkeypatch.setattr("warpsmith.workers.tenure.TURN_SECONDS", 1)
    spans, theirs = [], []
    with open_workers("cpu") as first:
        working = aside(work)
        until(lambda: spans)
        with another_run("cpu") as second:
            theirs += [found for _, found in second.map([span] * 3)]
            working.result(PATIENCE)  # the second has fallen idle, and so gives way
    ordered = sorted(spans + theirs)
    assert all(one[1] <= other[0] for one, other in pairwise(ordered))


def test_a_killed_run_leaves_its_device_to_the_next(cluster, monkeypatch):
    monkeypatch.setattr("warpsmith.workers.board.SILENCE_SECONDS", 1)
    code = (
        "from warpsmith.workers.workers import ask, open_workers\n"
        "with open_workers('cpu') as workers:\n"
        "    print(flush=True)\n"
        "    ask(workers, lambda _: __import__('time').sleep(600))\n"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"\n"
        run.kill()
    with open_workers("cpu") as workers:
        assert workers.device.kind == "Lone"


def test_a_run_is_not_starved_when_another_program_holds_a_device(cluster, monkeypatch):
    import ray

    def gpu(_):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    with open_workers("Pair") as first:
        held = ask(first, gpu)
        stranger = ray.remote(num_gpus=1, num_cpus=0)(type("Stranger", (), {})).remote()
        ray.get(stranger.__ray_ready__.remote())
        monkeypatch.setattr("warpsmith.workers.tenure.OVERDUE_SECONDS", 0.5)
        with another_run("Pair") as second:
            assert ask(second, gpu) == held


def test_a_crash_or_a_timeout_stands_only_if_it_happens_again(cluster, tmp_path, monkeypatch):
    def failing(verdict, times):
        def request(_):
            with (tmp_path / f"{verdict}-{times}").open("a") as calls:
                calls.write("x")
                found = verdict if calls.tell() <= times else "correct"
            return Evaluation(stage="tune", verdict=found, reason="", seconds=1)

        return request

    monkeypatch.setattr("warpsmith.workers.group.GRACE_SECONDS", 0)
    cases = {
        ("crashed", 1): ("correct", 2),
        ("timeout", 1): ("correct", 2),
        ("crashed", 9): ("crashed", 2),
        ("incorrect", 1): ("incorrect", 1),
    }
    with open_workers("Lone") as workers:
        answers = dict(workers.map([failing(*case) for case in cases]))
    assert [(each.verdict, each.seconds) for _, each in sorted(answers.items())] == [
        *cases.values()
    ]


def test_an_answer_dies_with_a_node_that_is_dying_and_the_wait_for_another_is_bounded(
    cluster, aside, tmp_path, monkeypatch
):
    def garbled(_):
        (tmp_path / "answered").touch()
        return Evaluation(stage="examine", verdict=Verdict.BUILD_ERROR, reason="cc1plus: Killed")

    monkeypatch.setattr("warpsmith.workers.group.GRACE_SECONDS", PATIENCE)
    node = cluster.add(gpus=1, kind="Doomed")
    with open_workers("Doomed") as workers:
        answer = aside(ask, workers, garbled)
        until((tmp_path / "answered").exists)
        cluster.kill(node)
        monkeypatch.setattr("warpsmith.workers.holdings.VACANCY_SECONDS", 0.5)
        with pytest.raises(WorkerFailed, match="No Doomed came free"):
            answer.result(PATIENCE)


def test_a_real_final_that_loses_its_node_is_measured_with_its_baseline_on_another(
    cluster, aside, context_file
):
    """The sandbox dies first. The second node has never seen the task."""

    def sandboxed():
        with suppress(psutil.Error):
            return [p for p in psutil.Process(pid).children(True) if p.name() == "slow-final"]

    source = (
        "import ctypes, time\n"
        "ctypes.CDLL(None).prctl(15, b'slow-final')\n"
        "time.sleep(2)\n"
        "run = lambda x: x.tanh()\n"
    )
    entry = Entry(candidate=Candidate(name="final", source=source, origin="user"))
    task = Task.of(read_target(context_file()), "cpu", PATIENCE)
    final = partial(
        Evaluator.confirm, task=task, entry=entry, workloads=[0], own={}, find_ranges=False
    )
    doomed = cluster.add(is_real=True)
    with open_workers(describe_device("cpu").kind) as workers:
        pid = ask(workers, lambda _: os.getpid())
        survivor = cluster.add(is_real=True)
        answer = aside(ask, workers, final)
        until(sandboxed)[0].kill()
        time.sleep(0.3)
        cluster.kill(doomed)
        evaluation = answer.result(PATIENCE)
        assert (
            ask(workers, lambda _: os.getppid()) == survivor.all_processes["raylet"][0].process.pid
        )
    assert evaluation.verdict == Verdict.CORRECT
    [lead] = evaluation.leads
    assert lead.baseline.compiled
    assert lead.speedup == min(lead.baseline.eager, lead.baseline.compiled) / lead.time


def test_the_loss_of_the_head_ends_in_a_message(cluster):
    """At the worst moment: it has just been found alive, and is about to be asked."""
    head = cluster.ray.head_node.all_processes["gcs_server"][0].process.pid
    script = (
        "import os, time\n"
        "from warpsmith.workers import cluster, workers\n"
        "with workers.open_workers('Lone') as pool:\n"
        "    knock, cluster.HEAD_SECONDS = cluster._knock, 1\n"
        f"    cluster._knock = lambda address: knock(address) or os.kill({head}, 9)\n"
        f"    workers.ask(pool, lambda _: time.sleep({PATIENCE}))\n"
    )
    with closing(watch_offers()) as offers:
        next(offers)
        ended = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE
        )
        assert "no longer answers: a call took over 1 s" in ended.stderr
        with pytest.raises(WorkerFailed, match="no longer answers"):
            next(offers)
