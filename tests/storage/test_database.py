from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from warpsmith.errors import RunIsBusy, StorageFailed, UnknownName
from warpsmith.evaluators.evaluation import Evaluation, Task, Verdict
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.database import Database
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import attempts_of, current_releases, find_run, recent_runs
from warpsmith.storage.records import Attempt, Route
from warpsmith.storage.row import Row
from warpsmith.storage.tables import RunRow

TASK = Task.of(read_target("softmax"), "cpu", 10)


def start(database, kind="one"):
    device = describe_device("cpu").model_copy(update={"kind": kind})
    return Journal(database, add_run(database, "optimize", TASK, device, Plan()))


def test_the_migrations_give_the_declared_tables(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_an_attempt_is_there_for_others_as_soon_as_it_is_added(database):
    attempt = Attempt(
        candidate=Candidate(
            name="'; DROP TABLE runs; --", source="é %s ? \0 \ufdd00041", origin="user"
        ),
        evaluation=Evaluation(stage="examine", verdict=Verdict.CRASHED, reason="it \0 fell"),
    )
    journal = start(database)
    journal.add_attempt(attempt)
    with closing(Database()) as other:
        assert attempts_of(other, journal.run) == [attempt]
        assert find_run(other, "softmax").task == TASK


def test_releases_are_numbered_for_each_kind_of_device(database):
    for kind in ("one", "other", "one"):
        start(database, kind).add_release([Route(workload=TASK.workloads[0], runs="eager")])
    current = [(release.device.kind, release.number) for release in current_releases(database)]
    assert current == [("other", 1), ("one", 2)]


def test_a_run_whose_process_is_gone_shows_as_killed(database):
    run = start(database).run
    assert find_run(database, run).status == "running"
    with database.transaction() as session:
        row = session.get_one(RunRow, run)
        row.owner = {**row.owner, "born": 0}
    assert find_run(database, run).status == "killed"


def test_a_run_has_one_owner(database):
    def hand_to(**owner):
        with database.transaction() as session:
            row = session.get_one(RunRow, journal.run)
            row.owner = {**row.owner, **owner}

    journal, parent = start(database), psutil.Process().parent()
    hand_to(pid=parent.pid, born=parent.create_time())
    with pytest.raises(RunIsBusy, match=f"still going, in process {parent.pid}"):
        Journal(database, journal.run)
    hand_to(host="elsewhere")
    with pytest.raises(RunIsBusy, match="resumed on elsewhere"):
        journal.end("finished")
    Journal(database, journal.run).end("finished")


def test_many_writers_can_open_a_new_database_at_once():
    def write(_):
        with closing(Database()) as database:
            start(database).end("finished")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    with closing(Database()) as database:
        assert len(recent_runs(database, 100)) == 8


@pytest.mark.parametrize("which", ["softmx", "7", "9" * 30])
def test_an_unknown_run_points_to_the_list(database, which):
    start(database)
    with pytest.raises(UnknownName, match="warpsmith runs"):
        find_run(database, which)


def test_a_newer_database_is_refused(database):
    with database.transaction() as session:
        session.execute(text("UPDATE alembic_version SET version_num = 'later'"))
    with pytest.raises(StorageFailed, match="Upgrade warpsmith"):
        Database()


def test_a_damaged_database_is_reported_and_left_alone(home):
    (home / "warpsmith.db").write_text("not a database" * 100)
    with pytest.raises(StorageFailed, match="not a database"):
        Database()
    assert (home / "warpsmith.db").read_text() == "not a database" * 100


def test_a_home_may_have_any_characters(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPSMITH_HOME", str(tmp_path / "ä b?c%d#e"))
    Database().close()
    assert (tmp_path / "ä b?c%d#e" / "warpsmith.db").stat().st_size


@pytest.mark.parametrize("url", ["postgresql://me:a@SECRET@host/db", "postgresql://me:SECRET/db"])
def test_a_wrong_url_does_not_show_its_password(url, monkeypatch):
    monkeypatch.setenv("WARPSMITH_DATABASE_URL", url)
    with pytest.raises(StorageFailed, match="cannot be used") as caught:
        Database()
    assert "SECRET" not in str(caught.value)
