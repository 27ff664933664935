"""Reads the database."""

import socket
from datetime import UTC

import psutil
from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from warpsmith.errors import UnknownName, suggestion
from warpsmith.evaluators.evaluation import Evaluation
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.records import Attempt, Release, Reply, Run, Winner
from warpsmith.storage.tables import (
    CandidateRow,
    Document,
    EvaluationRow,
    ReleaseRow,
    ReplyRow,
    RunRow,
    WinnerRow,
)

LONGEST_NUMBER = 9  # digits that every database's integer holds
CLOCK_STEP_SECONDS = 5  # a process's start time moves when the system's clock is adjusted


def recent_runs(database: Database, limit: int) -> list[Run]:
    with database.transaction() as session:
        rows = session.scalars(select(RunRow).order_by(RunRow.id.desc()).limit(limit))
        return [_run(session, row) for row in rows]


def find_run(database: Database, which: int | str | None) -> Run:
    """By its number, the last of a context's name, or the last of all."""
    query = select(RunRow).order_by(RunRow.id.desc()).limit(1)
    if str(which).isdecimal() and len(str(which)) <= LONGEST_NUMBER:
        query = query.where(RunRow.id == int(str(which)))
    elif which is not None:
        query = query.where(RunRow.name == which)
    with database.transaction() as session:
        if row := session.scalar(query):
            return _run(session, row)
        if which is None:
            raise UnknownName("There are no runs yet. Try `warpsmith optimize cross_entropy`.")
        hint = suggestion(str(which), session.scalars(select(RunRow.name).distinct()))
        raise UnknownName(f"There is no run {which!r}.{hint} `warpsmith runs` lists them.")


def attempts_of(database: Database, run: int) -> list[Attempt]:
    query = select(EvaluationRow).join(CandidateRow).where(CandidateRow.run_id == run)
    with database.transaction() as session:
        return [_attempt(row) for row in session.scalars(query.order_by(EvaluationRow.id))]


def replies_of(database: Database, run: int) -> list[Reply]:
    query = select(ReplyRow.details).where(ReplyRow.run_id == run).order_by(ReplyRow.id)
    with database.transaction() as session:
        return [Reply.model_validate(details) for details in session.scalars(query)]


def current_releases(database: Database, name: str | None = None) -> list[Release]:
    """The last release of each context on each kind of device, the newest last."""
    later = aliased(ReleaseRow)
    superseded = select(later.id).where(
        later.name == ReleaseRow.name,
        later.device_kind == ReleaseRow.device_kind,
        later.number > ReleaseRow.number,
    )
    query = select(ReleaseRow).where(~superseded.exists()).order_by(ReleaseRow.id)
    if name is not None:
        query = query.where(ReleaseRow.name == name)
    with database.transaction() as session:
        return [
            Release.model_validate(
                {
                    "number": row.number,
                    "run": row.run_id,
                    "created": row.created.replace(tzinfo=UTC),
                    "context": row.run.task["context"],
                    "device": row.run.device,
                    "routes": row.routes,
                }
            )
            for row in session.scalars(query)
        ]


def _run(session: Session, row: RunRow) -> Run:
    winners = {}
    for won in session.scalars(select(WinnerRow).filter_by(run_id=row.id).order_by(WinnerRow.id)):
        attempt = _attempt(won.evaluation)
        [lead] = [lead for lead in attempt.evaluation.leads if lead.workload == won.workload]
        winners[won.workload] = Winner(entry=attempt.entry, lead=lead)
    judged = select(func.count(EvaluationRow.candidate_id.distinct())).join(CandidateRow)
    return Run.model_validate(
        {
            "id": row.id,
            "command": row.command,
            "status": "killed" if row.status == "running" and _is_gone(row.owner) else row.status,
            "started": row.created.replace(tzinfo=UTC),
            "ended": row.ended and row.ended.replace(tzinfo=UTC),
            "task": row.task,
            "device": row.device,
            "model": row.model,
            "candidates": session.scalar(judged.where(CandidateRow.run_id == row.id)),
            "baselines": row.baselines,
            "winners": winners,
            "release": session.scalar(select(ReleaseRow.number).filter_by(run_id=row.id)),
        }
    )


def _attempt(row: EvaluationRow) -> Attempt:
    candidate = Candidate.model_validate(row.candidate, from_attributes=True)
    return Attempt(candidate=candidate, evaluation=Evaluation.model_validate(row.details))


def _is_gone(owner: Document) -> bool:
    if owner["host"] != socket.gethostname():
        return False
    try:
        born = psutil.Process(owner["pid"]).create_time()
    except psutil.NoSuchProcess:
        return True
    return bool(abs(born - owner["born"]) > CLOCK_STEP_SECONDS)
