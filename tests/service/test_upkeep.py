"""Pruning and backup."""

import json
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import select, update

from benchmarks.postgresql import programs
from warpsmith.storage import pruning
from warpsmith.storage.backup import back_up
from warpsmith.storage.database import Database
from warpsmith.storage.events import announce
from warpsmith.storage.exchange import Move, Request
from warpsmith.storage.jobs import add_job, cancel_job, list_jobs, retry_job
from warpsmith.storage.journal import Journal
from warpsmith.storage.queries import current_releases
from warpsmith.storage.rollback import roll_back
from warpsmith.storage.row import now
from warpsmith.storage.schedules import NewSchedule, add_schedule, run_now
from warpsmith.storage.service_tables import JobRow
from warpsmith.storage.tables import BenchRow, RunRow
from warpsmith.storage.tokens import find_token
from warpsmith.storage.work import Submission

MONTH = timedelta(days=30)
KERNEL = "def run(x):\n    return x.softmax(-1)  # {}\n"
only_sqlite = pytest.mark.parametrize("any_database", ["sqlite"], indirect=True)


@pytest.fixture
def database(any_database):
    return any_database


@pytest.fixture
def answer(warpsmith_here):
    return lambda *words, status=0: json.loads(
        warpsmith_here(*words, "--json", status=status).stdout
    )


def let_a_year_pass(database):
    with database.transaction() as session:
        for table in (RunRow, JobRow):
            ended = update(table).where(table.ended.is_not(None))
            session.execute(ended.values(ended=now() - 12 * MONTH))


def stored(database, table):
    with database.reading() as session:
        return set(session.scalars(select(table.id)))


def ended_job(database, **more):
    job = add_job(database, Submission(target="softmax", **more), "me")
    return cancel_job(database, job.id, "me").id


def test_what_ships_is_the_same_after_pruning(database, searched, answer, tmp_path):
    def shipped():
        answer("export", tmp_path, "--report")
        return {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}

    wrote = searched(KERNEL.format(1), None, time=1.9)
    searched(KERNEL.format(1), None, time=1.8, origin="release")
    released = searched(KERNEL.format(1), origin="release")
    measured = searched(KERNEL.format(2), None, time=0.7)
    withdrawn = searched(KERNEL.format(2), time=0.7, origin="release")
    roll_back(database, "softmax")
    loser = Journal(database, searched(KERNEL.format(3), None))
    move = Move(kind="explore")
    loser.add_request(Request(key="k", number=1, round=1, move=move, brevity=0, messages=()))
    loser.end("finished")
    last = searched(KERNEL.format(4), None)
    assert answer("prune", "--days", 30)["runs"] == 0
    let_a_year_pass(database)
    before, counts = shipped(), {"jobs": 0, "runs": 2, "evaluations": 2}
    assert answer("prune", "--days", 30, "--dry-run") == counts | {"dry_run": True}
    assert len(stored(database, RunRow)) == 7
    assert answer("prune", "--days", 30) == counts | {"dry_run": False}
    assert stored(database, RunRow) == {wrote, released, measured, withdrawn, last}
    assert shipped() == before
    assert answer("show", released)["release"] == 1
    assert answer("show", "softmax")["run"] == last
    assert answer("rollback", "softmax", "--to", 2)["restored"]
    assert "# 2" in shipped()["softmax.py"]


def test_approvals_open_jobs_and_resumable_benches_stay(database, searched):
    with database.transaction() as session:
        session.add_all(BenchRow(folder="f", refused={}, plan={}) for _ in range(2))
    waiting_job = add_job(database, Submission(target="softmax"), "me").id
    old_job, job_of_a_kept_run, unheard_job = (
        ended_job(database, webhook="http://127.0.0.1/") for _ in range(3)
    )
    with database.transaction() as session:
        announce(session, unheard_job, "failure", "It broke.")
    add_schedule(database, NewSchedule(name="n", cron="0 3 * * *", target="softmax"), "me")
    _, last_job = (cancel_job(database, run_now(database, "n", "me").id, "me").id for _ in "12")
    searched("superseded", "superseded", job_id=old_job)
    for _ in range(2):
        searched("in a finished bench", None, bench_id=1)
    resumable = {
        searched("done", None, bench_id=2),
        searched("not done", None, status="interrupted", bench_id=2),
    }
    kept = {
        searched("waiting", "waiting", job_id=job_of_a_kept_run),
        searched("declined", "declined"),
        searched("of an open job", None, job_id=waiting_job),
        searched("waits for a batch", None, status="waiting"),
        searched("the last of its kind", None, device_kind="H100"),
        searched("the last", None),
    }
    let_a_year_pass(database)
    assert pruning.prune(database, MONTH, dry_run=True) == pruning.prune(database, MONTH)
    assert (stored(database, RunRow), stored(database, BenchRow)) == (kept | resumable, {2})
    assert stored(database, JobRow) == {waiting_job, job_of_a_kept_run, unheard_job, last_job}
    assert pruning.prune(database, MONTH, unfinished=True).runs == 2
    assert (stored(database, RunRow), stored(database, BenchRow)) == (kept, set())


def test_a_run_that_is_taken_up_during_the_pruning_stays(database, searched, monkeypatch):
    job = ended_job(database)
    runs = {searched(str(n), None, status="interrupted", job_id=job) for n in range(3)}
    let_a_year_pass(database)
    delete = pruning._delete_run

    def retry_first(*arguments):
        if not list_jobs(database, "queued"):
            retry_job(database, job, "me")
        return delete(*arguments)

    monkeypatch.setattr(pruning, "_delete_run", retry_first)
    assert pruning.prune(database, MONTH, unfinished=True).runs == 0
    assert list_jobs(database, "queued")
    assert stored(database, RunRow) == runs


@only_sqlite
def test_a_backup_holds_what_was_committed_and_restores(
    database, searched, write_token, answer, tmp_path, monkeypatch
):
    searched()
    file = tmp_path / "warpsmith.db"
    with closing(sqlite3.connect(database.location)) as writer:
        writer.execute("DELETE FROM releases")
        back_up(database, file)
    assert (list(tmp_path.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o600)
    assert "exists" in answer("backup", file, status=2)["error"]
    assert "Cannot write" in answer("backup", tmp_path / "absent" / "x", status=2)["error"]
    assert answer("backup", tmp_path / "again")["bytes"] == file.stat().st_size
    monkeypatch.setenv("WARPSMITH_HOME", str(tmp_path))
    with closing(Database()) as restored:
        assert current_releases(restored) == current_releases(database) != []
        assert find_token(restored, write_token)


@only_sqlite
def test_a_damaged_database_leaves_no_backup(database, searched, answer, tmp_path):
    searched()
    with closing(sqlite3.connect(database.location)) as connection:
        [[size]] = connection.execute("PRAGMA page_size")
        [[page]] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'releases'")
    with Path(database.location).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert "damaged" in answer("backup", tmp_path / "copy", status=3)["error"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("any_database", ["postgresql"], indirect=True)
def test_postgresql_is_dumped_and_restored_as_the_manual_says(
    database, searched, answer, postgresql, tmp_path, monkeypatch, pytestconfig
):
    searched(job_id=ended_job(database))
    assert "pg_dump" in answer("backup", tmp_path / "copy", status=2)["error"]
    manual = (pytestconfig.rootpath / "docs" / "operations.md").read_text().splitlines()
    monkeypatch.setenv("PATH", str(programs()), prepend=":")
    for program in ("pg_dump", "pg_restore"):
        if program == "pg_restore":
            monkeypatch.setenv("WARPSMITH_DATABASE_URL", postgresql.new_database())
        [line] = (line for line in manual if line.startswith(program))
        subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    with closing(Database()) as restored:
        assert current_releases(restored) == current_releases(database) != []
        assert ended_job(restored) == 2
