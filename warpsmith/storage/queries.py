"""Reads the database."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from warpsmith.errors import UnknownName, suggestion
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Evaluation, Task
from warpsmith.evaluators.survey import Survey
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Reply, Usage
from warpsmith.storage.owner import is_gone
from warpsmith.storage.plan import Plan
from warpsmith.storage.records import Attempt, Bench, Release, Route, Run, Winner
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

LONGEST_NUMBER = 9  # digits that every database's integer holds


def recent_runs(database: Database, limit: int) -> list[Run]:
    with database.reading() as session:
        rows = session.scalars(select(RunRow).order_by(RunRow.id.desc()).limit(limit))
        return [_run(session, row) for row in rows]


def find_run(database: Database, which: int | str | None) -> Run:
    """By its number, the last of a context's name, or the last of all."""
    query = select(RunRow).order_by(RunRow.id.desc()).limit(1)
    if str(which).isdecimal() and len(str(which)) <= LONGEST_NUMBER:
        query = query.where(RunRow.id == int(str(which)))
    elif which is not None:
        query = query.where(RunRow.name == which)
    with database.reading() as session:
        if row := session.scalar(query):
            return _run(session, row)
        if which is None:
            raise UnknownName("There are no runs yet. Try `warpsmith optimize cross_entropy`.")
        hint = suggestion(str(which), session.scalars(select(RunRow.name).distinct()))
        raise UnknownName(f"There is no run {which!r}.{hint} `warpsmith runs` lists them.")


def last_search(database: Database) -> Run:
    """The last run of `optimize` or `bench` that has more to do, or else the last of all."""
    is_over = RunRow.status.in_(["finished", "invalid"])
    query = select(RunRow).filter_by(command="optimize").order_by(is_over, RunRow.id.desc())
    with database.reading() as session:
        if row := session.scalar(query.limit(1)):
            return _run(session, row)
    raise UnknownName("There is no run to resume. Start one with `warpsmith optimize` or `bench`.")


def find_bench(database: Database, number: int) -> Bench:
    with database.reading() as session:
        if (bench := session.get(BenchRow, number)) is None:
            raise UnknownName(f"There is no bench {number}. `warpsmith runs` shows each run's.")
        rows = session.scalars(select(RunRow).filter_by(bench_id=number).order_by(RunRow.id))
        runs = tuple(_run(session, row) for row in rows)
        stored = {name: getattr(bench, name) for name in ("folder", "refused", "plan", "capture")}
        return Bench(id=number, runs=runs, **stored)


def survey_of(database: Database, run: int) -> Survey | None:
    with database.reading() as session:
        survey = session.get_one(RunRow, run).survey
        return None if survey is None else Survey.model_validate(survey)


def earlier_artifacts(database: Database, task: Task, device: Device) -> str:
    """What torch.compile built for the same work, perhaps on another machine."""
    query = select(RunRow).where(RunRow.name == task.context.name, RunRow.survey.is_not(None))
    with database.reading() as session:
        for row in session.scalars(query.order_by(RunRow.id.desc())):
            then = Task.model_validate(row.task)
            same_device = (row.device["kind"], row.device["versions"]) == (
                device.kind,
                device.versions,
            )
            same_work = then.context.fingerprint == task.context.fingerprint
            if same_device and same_work and then.workloads == task.workloads:
                return Survey.model_validate(row.survey).artifacts
    return ""


def attempts_of(database: Database, run: int) -> list[Attempt]:
    query = select(EvaluationRow).join(CandidateRow).where(CandidateRow.run_id == run)
    with database.reading() as session:
        return [_attempt(row) for row in session.scalars(query.order_by(EvaluationRow.id))]


def current_releases(database: Database, name: str | None = None) -> list[Release]:
    """The last that stands, for each context and kind of device. The newest comes last."""
    later = aliased(ReleaseRow)
    superseded = select(later.id).where(
        later.name == ReleaseRow.name,
        later.device_kind == ReleaseRow.device_kind,
        later.number > ReleaseRow.number,
        later.withdrawn.is_(None),
    )
    query = select(ReleaseRow).where(~superseded.exists()).order_by(ReleaseRow.id)
    query = query.where(ReleaseRow.withdrawn.is_(None))
    if name is not None:
        query = query.where(ReleaseRow.name == name)
    with database.reading() as session:
        return list(map(release_from, session.scalars(query)))


def find_release(database: Database, name: str, device_kind: str, number: int) -> Release | None:
    query = select(ReleaseRow).filter_by(name=name, device_kind=device_kind, number=number)
    with database.reading() as session:
        return release_from(row) if (row := session.scalar(query)) else None


def current_release(database: Database, name: str, device_kind: str) -> Release | None:
    releases = current_releases(database, name)
    return next((release for release in releases if release.device.kind == device_kind), None)


def _run(session: Session, row: RunRow) -> Run:
    wins = []
    for won in session.scalars(select(WinnerRow).filter_by(run_id=row.id).order_by(WinnerRow.id)):
        attempt = _attempt(won.evaluation)
        [lead] = [lead for lead in attempt.evaluation.leads if lead.workload == won.workload]
        wins.append(Winner(entry=attempt.entry, lead=lead))
    judged = select(func.count(EvaluationRow.candidate_id.distinct())).join(CandidateRow)
    replies = session.scalars(select(ExchangeRow.reply).filter_by(run_id=row.id))
    plan = Plan.model_validate(row.plan)
    made = select(ReleaseRow.number, ReleaseRow.withdrawn).filter_by(run_id=row.id)
    release = session.execute(made.order_by(ReleaseRow.number.desc()).limit(1)).first()
    return Run.model_validate(
        {
            "id": row.id,
            "command": row.command,
            "status": "killed" if row.status == "running" and is_gone(row.owner) else row.status,
            "reason": row.reason,
            "started": row.created,
            "ended": row.ended,
            "task": row.task,
            "device": row.device,
            "plan": plan,
            "bench": row.bench_id,
            "job": row.job_id,
            "is_of_a_model": bool(row.bench_id and session.get_one(BenchRow, row.bench_id).capture),
            "candidates": session.scalar(judged.where(CandidateRow.run_id == row.id)),
            "baselines": row.baselines,
            "wins": wins,
            "release": release and release.number,
            "is_rolled_back": bool(release and release.withdrawn),
            "approval": _approval_of(session, row, wins) if plan.needs_approval else None,
            "usage": Usage.of(map(Reply.model_validate, filter(None, replies)), plan),
            "seconds": row.seconds,
            "device_seconds": row.device_seconds,
        }
    )


def _approval_of(session: Session, run: RunRow, wins: list[Winner]) -> int | None:
    """A later run that finds the same winner does not ask again."""
    line = {"name": run.name, "device_kind": run.device["kind"], "state": "waiting"}
    if (approval := session.scalar(select(ApprovalRow).filter_by(**line))) is None:
        return None
    routes = map(Route.model_validate, approval.routes)
    new = {r.entry.candidate.source for r in routes if r.entry and r.waits_after is not None}
    is_ours = approval.run_id == run.id or any(w.entry.candidate.source in new for w in wins)
    return approval.id if is_ours else None


def _attempt(row: EvaluationRow) -> Attempt:
    candidate = Candidate.model_validate(row.candidate, from_attributes=True)
    return Attempt(candidate=candidate, evaluation=Evaluation.model_validate(row.details))


def release_from(row: ReleaseRow) -> Release:
    return Release.model_validate(
        {
            "number": row.number,
            "run": row.run_id,
            "created": row.created,
            "context": row.run.task["context"],
            "device": row.run.device,
            "routes": row.routes,
            "withdrawn": row.withdrawn,
        }
    )
