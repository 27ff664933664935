import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import select

from warpsmith import Workload
from warpsmith.errors import Conflict, UnknownName
from warpsmith.evaluators.evaluation import Baseline, Entry, Lead, Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.approvals import (
    approve,
    count_waiting,
    decline,
    find_approval,
    list_approvals,
    waiting_approval,
)
from warpsmith.storage.jobs import add_job
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import current_release
from warpsmith.storage.records import Recheck, Route
from warpsmith.storage.releases import all_releases, locked_releases
from warpsmith.storage.rollback import roll_back
from warpsmith.storage.service_tables import NoticeRow
from warpsmith.storage.tables import RunRow
from warpsmith.storage.trust import new_code_among
from warpsmith.storage.work import Submission

TASK, DEVICE = Task.of(read_target("softmax"), "cpu", 10), describe_device("cpu")


def route(name, rows, speedup=2, waits_after=None):
    times = {"time": 1, "lower_bound": 1.5, "wall": 1, "baseline_wall": 1}
    baseline = Baseline(floor=1, eager=speedup, compiled=None)
    return Route(
        workload=Workload({"rows": rows, "columns": 8}),
        runs="winner",
        entry=Entry(candidate=Candidate(name=name, source=f"run = {name}", origin="model")),
        lead=Lead(workload=0, baseline=baseline, evidence="clock", **times),
        waits_after=waits_after,
    )


def journal(database, **context):
    task = TASK.model_copy(update={"context": TASK.context.model_copy(update=context)})
    return Journal(database, add_run(database, "optimize", task, DEVICE, Plan()))


def released(database):
    routes = current_release(database, "softmax", DEVICE.kind).routes
    assert all(each.waits_after is None for each in routes)
    return {each.workload.sizes["rows"]: each.entry.candidate.name for each in routes}


@pytest.fixture
def waiting(database):
    """Release 1 has `old` at 1 and 2 rows, and approval 1 would put `new` at 1."""
    run = journal(database)
    job = add_job(database, Submission(target="softmax", webhook="http://x"), "test")
    with database.transaction() as session:
        session.get_one(RunRow, run.run).job_id = job.id
    run.add_release([route("old", 1, speedup=9), route("old", 2)])
    assert run.set_approval([route("new", 1, 8, 1), route("old", 2)], all_releases(database), None)
    return run


def test_approving_makes_a_release_and_tells_the_webhook(database, waiting):
    [shown] = list_approvals(database, "waiting", "softmax")
    assert ([each.name for each in shown.candidates], shown.speedup) == (["new"], 4)
    assert (count_waiting(database), list_approvals(database, name="other")) == (1, [])
    assert new_code_among(database, "softmax", shown.candidates) == {"run = new"}
    done = approve(database, 1, "someone")
    assert (done.state, done.decided_by, done.release) == ("approved", "someone", 2)
    assert (find_approval(database, 1), count_waiting(database)) == (done, 0)
    assert released(database) == {1: "new", 2: "old"}
    assert not new_code_among(database, "softmax", shown.candidates)
    with database.reading() as session:
        notices = session.scalars(select(NoticeRow.body).order_by(NoticeRow.id)).all()
    assert [each["event"] for each in notices] == ["release", "approval", "release"]


def test_it_joins_what_was_released_since_and_restores_nothing(database, waiting):
    roll_back(database, "softmax")
    journal(database).add_release([route("later", 1, speedup=3), route("later", 3)])
    approve(database, 1, "someone")
    assert released(database) == {1: "new", 3: "later"}


def test_one_that_cannot_become_a_release_says_why_and_changes_nothing(database, waiting):
    def is_refused(reason):
        before = all_releases(database)
        with pytest.raises(Conflict, match=reason):
            approve(database, 1, "someone")
        assert (count_waiting(database), all_releases(database)) == (1, before)

    journal(database).add_release([route("better", 1, speedup=8.5)])
    is_refused("release 2 has come since, and is at least as fast")
    journal(database, fingerprint="other").add_release([route("other", 1)])
    is_refused("release 3 is for another version of the reference")
    journal(database).add_release([route("new", 5)])
    roll_back(database, "softmax", to=1)
    is_refused("new was rolled back with release 4")
    fault = Recheck(run=1, versions={}, outcome="fails", reason="It crashed.")
    waiting.set_recheck(route("new", 1, 8), fault)
    is_refused("It crashed")


def test_of_several_decisions_at_once_one_counts(database, waiting):
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(each, database, 1, "someone") for each in [approve, decline] * 3]
    [done] = [call.result() for call in calls if not isinstance(call.exception(), Conflict)]
    assert len(all_releases(database)) == {"approved": 2, "declined": 1}[done.state]


def test_a_decision_does_not_deadlock_with_its_run_resumed_by_a_command(
    database, waiting, monkeypatch
):
    calls = []

    def and_let_the_run_begin(*arguments):
        rows = locked_releases(*arguments)
        if not calls:
            calls.append(pool.submit(waiting.add_release, [route("later", 3)]))
            wait(calls, timeout=0.2)
        return rows

    monkeypatch.setattr("warpsmith.storage.approvals.locked_releases", and_let_the_run_begin)
    with ThreadPoolExecutor(1) as pool:
        assert approve(database, 1, "someone").release == 2
    assert calls[0].result()
    assert released(database) == {3: "later"}


def test_a_run_proposes_nothing_on_what_it_saw_before_a_decision(database, waiting):
    seen = all_releases(database), waiting_approval(database, "softmax", DEVICE.kind)
    decline(database, 1, "someone")
    assert not waiting.set_approval([route("new", 1, 8, 1)], *seen)
    with pytest.raises(Conflict, match="was declined by someone already"):
        approve(database, 1, "another")


@pytest.mark.parametrize("id", [1, -1, 10**30])
def test_an_unknown_approval_is_named(database, id):
    with pytest.raises(UnknownName, match=f"no approval {id}"):
        approve(database, id, "someone")


def test_approvals_need_no_torch():
    code = "import sys, warpsmith.storage.approvals; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
