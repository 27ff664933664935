"""The real command, with its embedded Ray and the real judge."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import psutil
import pytest
from sqlalchemy import update

from tests.service.waiting import are_gone, until
from warpsmith.storage.events import events_of
from warpsmith.storage.jobs import find_job
from warpsmith.storage.queries import attempts_of, current_releases
from warpsmith.storage.service_tables import JobRow

CONTEXT = """
import torch
from formulas.losses import loss
from warpsmith import Context, Integers, Tensor

def reference(logits, target):
    return loss(logits, target)

inputs = {
    "logits": Tensor("rows", "vocab", dtype=torch.bfloat16),
    "target": Tensor("rows", dtype=torch.int64, values=Integers(0, "vocab")),
}
workloads = [{"rows": 16, "vocab": 4096}, {"rows": 4, "vocab": 32000}]
context = Context(reference, inputs=inputs, workloads=workloads)
"""
LOSSES = """
import torch.nn.functional as F

def loss(logits, target):
    return F.cross_entropy(logits.float(), target, reduction="none")
"""


@contextmanager
def service(log):
    """Gives the process, and what it has told its user by the time that it serves."""
    (log.parent / "random.py").write_text("raise SystemExit('a file of the user was run')")
    options = {"text": True, "cwd": log.parent, "start_new_session": True}
    command = [sys.executable, "-P", "-m", "warpsmith", "service", "--port", "0"]
    with (
        log.open("a") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, **options) as process,
    ):
        try:
            told = ""
            while "Serving on" not in told:
                told += (line := process.stderr.readline())
                assert line, told
            yield process, told
        finally:
            process.kill()


def family_of(process):
    return [each.pid for each in psutil.Process(process.pid).children(recursive=True)]


@pytest.mark.ray
def test_a_job_outlives_its_service_and_reports_its_release(database, provider, tmp_path):
    log = tmp_path / "log"
    provider.script += [(200, {})] * 2
    webhook = f"http://127.0.0.1:{provider.server_port}/"
    files = {"my loss.py": CONTEXT, "formulas/losses.py": LOSSES}
    with service(log) as (process, told):
        token, url = re.search(r"only now: (\S+)\nServing on (\S+)", told).groups()
        for carried in ({"my loss.py": CONTEXT}, files):
            body = {"target": "my loss.py", "files": carried, "device": "cpu", "webhook": webhook}
            headers = {"Authorization": f"Bearer {token}"}
            httpx.post(f"{url}/api/jobs", json=body, headers=headers).raise_for_status()
        until(lambda: any(" is correct" in event.text for event in events_of(database, 2)))
        family = family_of(process)
    until(lambda: are_gone(family))
    [run] = find_job(database, 2).runs
    before = attempts_of(database, run)
    with database.transaction() as session:  # as if a minute had passed
        session.execute(update(JobRow).filter_by(id=2).values(until=JobRow.created))

    with service(log) as (process, told):
        assert "token" not in told
        until(lambda: find_job(database, 2).ended and len(provider.requests) == 2)
        family = family_of(process)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(60) == 0
    until(lambda: are_gone(family))

    broken, job = find_job(database, 1), find_job(database, 2)
    assert (broken.status, broken.tries) == ("failed", 1)
    assert "my loss.py, line 3" in broken.reason and "formulas" in broken.reason
    assert (job.status, job.tries, job.runs) == ("finished", 2, (run,))
    assert job.reason == "Made release 1 of my loss."
    after = attempts_of(database, run)
    assert after[: len(before)] == before
    assert [each.evaluation.stage for each in after].count("examine") == 1
    assert [release.run for release in current_releases(database)] == [run]
    assert [notice["event"] for notice in provider.requests] == ["failure", "release"]
    entries = list(map(json.loads, log.read_text().splitlines()))
    assert entries[-1]["message"] == "Stopped" and token not in log.read_text()
