"""The runner, with real processes that do something simpler than a search."""

import os
import subprocess
import time
from contextlib import closing
from functools import partial

import pytest

from tests.service.waiting import are_gone, until
from warpsmith.errors import WorkerFailed
from warpsmith.service.child import preload
from warpsmith.service.runner import JobRunner
from warpsmith.storage.jobs import add_job, cancel_job, find_job
from warpsmith.storage.runners import live_runners
from warpsmith.storage.work import Submission


@pytest.fixture(autouse=True)
def preloaded():
    preload("warpsmith.evaluators.machine")


@pytest.fixture
def job(database):
    return partial(find_job, database, add_job(database, Submission(target="softmax"), "me").id)


def linger(file, _):
    helper = subprocess.Popen(["sleep", "600"])
    file.with_suffix(".new").write_text(f"{os.getpid()} {helper.pid}")
    file.with_suffix(".new").rename(file)
    time.sleep(600)


def fall(_):
    os.write(2, b"the floor \xff gave way\n")
    os.kill(os.getpid(), 9)


def test_a_job_whose_process_dies_is_queued_again_with_its_last_words(database, job):
    with closing(JobRunner(database, 1, perform=fall)) as runner:
        until(lambda: "gave way" in job().reason, runner.tick)
        assert "It will be resumed. Its process was killed" in job().reason
        until(lambda: job().tries == 2, runner.tick)


def test_cancelling_stops_a_job_and_all_that_it_started(database, job, tmp_path):
    file = tmp_path / "pids"
    with closing(JobRunner(database, 1, perform=partial(linger, file))) as runner:
        until(file.exists, runner.tick)
        cancel_job(database, job().id, "me")
        until(lambda: job().status == "cancelled", runner.tick)
        until(lambda: are_gone(file.read_text().split()))


def test_a_runner_that_stops_puts_its_jobs_back_and_takes_no_more_than_its_slots(
    database, job, tmp_path
):
    file, later = tmp_path / "pids", add_job(database, Submission(target="softmax"), "me")
    with closing(JobRunner(database, 1, perform=partial(linger, file))) as runner:
        until(file.exists, runner.tick)
    assert (job().status, job().tries, find_job(database, later.id).tries) == ("queued", 1, 0)
    assert live_runners(database) == []
    until(lambda: are_gone(file.read_text().split()))


def test_the_process_of_a_hung_runner_is_dead_before_another_takes_its_job(database, job, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    with (
        closing(JobRunner(database, 1, 5, partial(linger, first))) as hung,
        closing(JobRunner(database, 1, perform=partial(linger, second))) as other,
    ):
        until(first.exists, hung.tick)
        until(second.exists, other.tick)
        assert are_gone(first.read_text().split())
        holder = job().runner
        hung.tick()
        assert (job().status, job().runner) == ("running", holder)


def test_a_runner_that_cannot_fork_leaves_the_jobs_to_others(database, job, monkeypatch):
    def refuse(*_):
        raise WorkerFailed("No memory.")

    monkeypatch.setattr("warpsmith.service.runner.Child", refuse)
    with closing(JobRunner(database, 1)) as runner:
        with pytest.raises(WorkerFailed):
            until(lambda: False, runner.tick)
        runner.tick()
        assert (job().status, job().tries) == ("queued", 1)
