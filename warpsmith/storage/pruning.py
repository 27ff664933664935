"""Deletes old jobs and runs. Each goes in a transaction of its own, so the service can go on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, func, or_, select
from sqlalchemy.orm import Session, aliased

from warpsmith.storage.database import Database, clock
from warpsmith.storage.needed import runs_behind_routes
from warpsmith.storage.service_tables import EventRow, JobRow, NoticeRow
from warpsmith.storage.tables import (
    ApprovalRow,
    BenchRow,
    CandidateRow,
    EvaluationRow,
    ExchangeRow,
    ReleaseRow,
    RunRow,
    WinnerRow,
)
from warpsmith.value import Value


class Pruned(Value, frozen=True):
    jobs: int
    runs: int
    evaluations: int


def prune(
    database: Database, age: timedelta, unfinished: bool = False, dry_run: bool = False
) -> Pruned:
    """With `unfinished`, also the runs that could be resumed after a failure or an interruption."""
    with database.reading() as session:
        before = clock(session) - age
    may_go, job_may_go = _run_may_go(before, unfinished), _job_may_go(before)
    needed = runs_behind_routes(database)
    with database.reading() as session:
        free = set(session.scalars(select(RunRow.id).where(may_go))) - needed
        runs = session.execute(select(RunRow.id, RunRow.bench_id, RunRow.job_id)).all()
        old_jobs = session.scalars(select(JobRow.id).where(job_may_go).order_by(JobRow.id)).all()
    # A bench's report, and the budget that a model's runs share, need all of its runs.
    kept_benches = {bench for run, bench, _ in runs if bench and run not in free}
    free -= {run for run, bench, _ in runs if bench in kept_benches}
    kept_jobs = {job for run, _, job in runs if run not in free}
    jobs = [job for job in old_jobs if job not in kept_jobs]
    if dry_run:
        evaluations = 0
        for run in free:
            with database.reading() as session:
                evaluations += _evaluations_in(session, run)
        return Pruned(jobs=len(jobs), runs=len(free), evaluations=evaluations)
    counts = [_delete_run(database, run, may_go) for run in sorted(free)]
    deleted = [count for count in counts if count is not None]
    gone = sum(_delete_job(database, job, job_may_go) for job in jobs)
    return Pruned(jobs=gone, runs=len(deleted), evaluations=sum(deleted))


def _run_may_go(before: datetime, unfinished: bool) -> ColumnElement[bool]:
    over = ["finished", "invalid", *["interrupted", "failed"] * unfinished]
    later = aliased(RunRow)
    successors = select(later.id).where(
        later.device_kind == RunRow.device_kind, later.name == RunRow.name, later.id > RunRow.id
    )
    approvals = select(ApprovalRow.id).where(ApprovalRow.run_id == RunRow.id)
    recent_job = select(JobRow.id).where(JobRow.id == RunRow.job_id)
    recent_job = recent_job.where(or_(JobRow.ended.is_(None), JobRow.ended >= before))
    # SQLite would give the last approval's number again, and someone may still have it in hand.
    last_approval = select(func.max(aliased(ApprovalRow).id)).scalar_subquery()
    is_kept = or_(ApprovalRow.state != "superseded", ApprovalRow.id == last_approval)
    return (
        (RunRow.ended < before)
        & or_(RunRow.status.in_(over), RunRow.command != "optimize")
        & successors.exists()
        & ~select(ReleaseRow.id).where(ReleaseRow.run_id == RunRow.id).exists()
        & ~approvals.where(is_kept).exists()
        & ~recent_job.exists()
    )


def _job_may_go(before: datetime) -> ColumnElement[bool]:
    later = aliased(JobRow)
    successors = select(later.id).where(
        later.schedule_id == JobRow.schedule_id, later.id > JobRow.id
    )
    undelivered = select(NoticeRow.id).where(
        NoticeRow.job_id == JobRow.id, NoticeRow.due.is_not(None)
    )
    is_not_last = or_(JobRow.schedule_id.is_(None), successors.exists())
    return (JobRow.ended < before) & is_not_last & ~undelivered.exists()


def _delete_run(database: Database, run: int, may_go: ColumnElement[bool]) -> int | None:
    """How many evaluations it had. None if it has come into use since it was chosen."""
    with _turn(database) as session:
        session.execute(select(RunRow.id).filter_by(id=run).with_for_update())
        row = session.execute(select(RunRow.bench_id).where(RunRow.id == run, may_go)).first()
        if row is None:
            return None
        of_its_bench = select(RunRow.id).where(RunRow.bench_id == (row.bench_id or 0))
        if session.scalar(of_its_bench.where(RunRow.ended.is_(None)).limit(1)):
            return None
        count = _evaluations_in(session, run)
        candidates = select(CandidateRow.id).filter_by(run_id=run)
        for statement in (
            *(delete(table).filter_by(run_id=run) for table in (WinnerRow, ApprovalRow)),
            delete(EvaluationRow).where(EvaluationRow.candidate_id.in_(candidates)),
            *(delete(table).filter_by(run_id=run) for table in (CandidateRow, ExchangeRow)),
            delete(RunRow).filter_by(id=run),
            delete(BenchRow).where(BenchRow.id == row.bench_id, ~of_its_bench.exists()),
        ):
            session.execute(statement.execution_options(synchronize_session=False))
        return count


def _delete_job(database: Database, job: int, may_go: ColumnElement[bool]) -> bool:
    with _turn(database) as session:
        session.execute(select(JobRow.id).filter_by(id=job).with_for_update())
        has_runs = select(RunRow.id).filter_by(job_id=job).exists()
        if not session.scalar(select(JobRow.id).where(JobRow.id == job, may_go, ~has_runs)):
            return False
        for table in (EventRow, NoticeRow):
            session.execute(delete(table).filter_by(job_id=job))
        session.execute(delete(JobRow).filter_by(id=job))
        return True


def _evaluations_in(session: Session, run: int) -> int:
    query = select(func.count(EvaluationRow.id)).join(CandidateRow)
    return session.execute(query.where(CandidateRow.run_id == run)).scalar_one()


@contextmanager
def _turn(database: Database) -> Iterator[Session]:
    """SQLite keeps no line of waiting writers. They look now and then, and must find it free."""
    start = time.monotonic()
    with database.transaction() as session:
        yield session
    if database.is_sqlite:
        time.sleep(time.monotonic() - start)
