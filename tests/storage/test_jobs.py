import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from pydantic import ValidationError
from sqlalchemy import update

from warpsmith.errors import Conflict, LeaseLost, UnknownName
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.offer import Offer
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.events import events_of
from warpsmith.storage.jobs import add_job, cancel_job, files_of, find_job, list_jobs, retry_job
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.leases import (
    MOST_FAILURES,
    LeasedDatabase,
    claim,
    finish,
    put_back,
    recover_expired,
    renew,
)
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import find_run
from warpsmith.storage.runners import Runner, report_alive, report_gone
from warpsmith.storage.service_tables import JobRow
from warpsmith.storage.work import Submission

TASK = Task.of(read_target("softmax"), "cpu", 10)
A100 = Offer(node="left", type="cuda", kind="NVIDIA A100-SXM4-80GB", count=8)
RUNNER = Runner(name="one", slots=1, offers=(A100,))


def submit(database, **fields):
    return add_job(database, Submission(**{"target": "softmax", **fields}), "me").id


def begin_run(leased):
    device = describe_device("cpu").model_copy(update={"kind": A100.kind})
    return Journal(leased, add_run(leased, "optimize", TASK, device, Plan()))


def end_pauses(database):
    with database.transaction() as session:
        session.execute(update(JobRow).filter_by(status="queued").values(until=None))


def test_the_highest_priority_goes_first_and_then_the_oldest(database):
    low, first, high, second = (submit(database, priority=n) for n in (-1, 0, 5, 0))
    leases = iter(partial(claim, database, RUNNER), None)
    assert [lease.job for lease in leases] == [high, first, second, low]


def test_runners_that_claim_at_once_never_share_a_job(database):
    jobs = [submit(database) for _ in range(30)]
    with ThreadPoolExecutor(6) as pool:
        claimed = pool.map(lambda _: list(iter(partial(claim, database, RUNNER), None)), range(6))
    assert sorted(lease.job for leases in claimed for lease in leases) == jobs


def test_a_job_that_no_device_can_serve_says_so_and_blocks_no_other(database):
    unserved, served = submit(database, device="A10", priority=9), submit(database, device="a100")
    assert "Start `warpsmith service`" in find_job(database, served).reason
    report_alive(database, RUNNER, 60)
    assert not find_job(database, served).is_unserved
    assert [claim(database, RUNNER).job, claim(database, RUNNER)] == [served, None]
    job = find_job(database, unserved)
    assert job.is_unserved and "No device fits 'A10'" in job.reason and A100.kind in job.reason
    report_gone(database, RUNNER.name)
    assert "No service takes jobs" in find_job(database, unserved).reason


def test_a_device_that_cannot_judge_takes_no_job(database):
    broken = Runner(name="one", slots=1, offers=(A100.model_copy(update={"problem": "No g++."}),))
    job = submit(database)
    report_alive(database, broken, 60)
    assert claim(database, broken) is None
    assert find_job(database, job).reason == "left: No g++."


def test_a_silent_runner_loses_its_job_and_can_write_nothing_more(database):
    job = submit(database)
    lease = claim(database, RUNNER)
    with closing(LeasedDatabase(lease)) as leased:
        journal = begin_run(leased)
        assert recover_expired(database) == []
        renew(database, lease.model_copy(update={"seconds": -1}))
        assert recover_expired(database) == [job]
        assert find_run(database, journal.run).status == "interrupted"
        end_pauses(database)
        other_kind = A100.model_copy(update={"kind": "NVIDIA H200"})
        assert claim(database, Runner(name="two", slots=1, offers=(other_kind,))) is None
        second = claim(database, RUNNER)
        for write in (
            partial(journal.end, "finished"),
            partial(begin_run, leased),
            partial(renew, database, lease),
            partial(finish, database, lease, "failed", "Late."),
        ):
            with pytest.raises(LeaseLost):
                write()
    put_back(database, lease, "Late.", is_failure=True)
    finish(database, second, "finished", "Done.")
    found = find_job(database, job)
    assert (found.status, found.tries, found.runs) == ("finished", 2, (journal.run,))
    assert [event.text for event in events_of(database, job)] == [
        "Started by one.",
        "It will be resumed. Its runner, one, fell silent.",
        "Resumed by one.",
        "Done.",
    ]


def test_a_job_that_keeps_failing_pauses_and_then_fails(database):
    job = submit(database)
    for _ in range(2 * MOST_FAILURES):
        put_back(database, claim(database, RUNNER), "The service stopped.", is_failure=False)
    for _ in range(MOST_FAILURES):
        put_back(database, claim(database, RUNNER), "It fell.", is_failure=True)
        assert claim(database, RUNNER) is None
        end_pauses(database)
    found = find_job(database, job)
    assert (found.status, found.reason) == ("failed", "It was tried 5 times. It fell.")


def test_a_running_job_is_cancelled_once_its_process_has_stopped(database):
    running, queued = submit(database), submit(database)
    lease = claim(database, RUNNER)
    assert cancel_job(database, queued, "me").status == "cancelled"
    assert renew(database, lease)
    assert cancel_job(database, running, "you").status == "running"
    assert not renew(database, lease)
    put_back(database, lease, "The service stopped.", is_failure=False)
    assert find_job(database, running).reason == "Cancelled by you."
    assert claim(database, RUNNER) is None
    with pytest.raises(Conflict, match="cancelled already"):
        cancel_job(database, running, "me")


@pytest.mark.parametrize(("ending", "is_resumed"), [("failed", True), ("finished", False)])
def test_a_retry_is_a_new_job_that_takes_over_what_is_unfinished(database, ending, is_resumed):
    files = {"ops/ä b.py": "import near", "ops/near.py": ""}
    job = submit(database, target="ops/ä b.py", files=files, priority=3)
    with closing(LeasedDatabase(lease := claim(database, RUNNER))) as leased:
        (journal := begin_run(leased)).end(ending)
    with pytest.raises(Conflict, match="still running"):
        retry_job(database, job, "me")
    finish(database, lease, ending, "So.")
    again = retry_job(database, job, "you")
    assert (again.status, again.priority, again.runs) == ("queued", 3, (journal.run,) * is_resumed)
    assert files_of(database, again.id) == files
    assert find_job(database, job).status == ending


def test_jobs_are_listed_in_pages(database):
    jobs = [submit(database) for _ in range(5)]
    cancel_job(database, jobs[2], "me")
    page = list_jobs(database, "queued", before=jobs[4], limit=2)
    assert [job.id for job in page] == [jobs[3], jobs[1]]


@pytest.mark.parametrize("number", [7, -1, 10**30])
def test_an_unknown_job_points_to_the_list(database, number):
    with pytest.raises(UnknownName, match="jobs list"):
        find_job(database, number)


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"target": "softmx"}, "Did you mean softmax"),
        ({"target": "mine.py"}, "not among the files"),
        ({"own": "kernel.py"}, "not among the files"),
        ({"files": {"../up.py": ""}}, "cannot name a file"),
        ({"files": {"/root.py": ""}}, "cannot name a file"),
        ({"files": {"a": "", "a/b.py": ""}}, "also given as a file"),
        ({"files": {"a.py": "\0"}}, "not text"),
        ({"files": {"a.py": "é" * (5 << 20)}}, "Send fewer"),
        ({"workloads": ["rows"]}, "tokens=8"),
        ({"max_cost": 1}, "needs the model's price"),
        ({"max_seconds": float("inf")}, "finite"),
        ({"for_serving": True}, "takes a model"),
        ({"webhook": "file:///etc/passwd"}, "http://"),
        ({"device": "H100\n"}, "one line"),
    ],
)
def test_a_job_that_cannot_run_is_refused_at_once(fields, cure):
    with pytest.raises(ValidationError, match=cure):
        Submission(**{"target": "softmax", **fields})


def test_resume_leaves_the_run_of_an_open_job_alone(database, warpsmith_here):
    submit(database)
    with closing(LeasedDatabase(lease := claim(database, RUNNER))) as leased:
        begin_run(leased)
    put_back(database, lease, "The service stopped.", is_failure=False)
    assert "belongs to job 1" in warpsmith_here("resume", status=2).output


def test_checking_a_job_does_not_load_torch():
    code = (
        "import sys; from warpsmith.storage.work import Submission;"
        "Submission(target='softmax', dtype='half', workloads=['rows=1']);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
