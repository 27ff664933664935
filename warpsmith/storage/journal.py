"""Writes one run down as it happens. Every call commits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from warpsmith.context.capture import Capture
from warpsmith.errors import RunIsBusy
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Baseline, Lead, Task
from warpsmith.evaluators.survey import Survey
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.approvals import Approval, waiting_row
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Request
from warpsmith.storage.owner import is_alive_here, this_process
from warpsmith.storage.plan import Plan
from warpsmith.storage.proposing import propose
from warpsmith.storage.records import Attempt, Command, Recheck, Release, Route, Status, Winner
from warpsmith.storage.releases import append_release, locked_releases, locked_run
from warpsmith.storage.routes import is_same_route
from warpsmith.storage.row import Document, now
from warpsmith.storage.tables import (
    BenchRow,
    CandidateRow,
    EvaluationRow,
    ExchangeRow,
    RunRow,
    WinnerRow,
)


def add_run(database: Database, command: Command, task: Task, device: Device, plan: Plan) -> int:
    with database.transaction() as session:
        return _add_run(session, command, task, device, plan, bench=None)


def add_bench(
    database: Database,
    folder: str,
    tasks: Sequence[Task],
    refused: dict[str, str],
    device: Device,
    plan: Plan,
    capture: Capture | None = None,
) -> int:
    with database.transaction() as session:
        bench = BenchRow(
            folder=folder,
            refused=refused,
            plan=plan.model_dump(mode="json"),
            capture=capture and capture.model_dump(mode="json"),
        )
        session.add(bench)
        session.flush()
        for task in tasks:
            _add_run(session, "optimize", task, device, plan, bench.id)
        return bench.id


def set_bench_plan(database: Database, bench: int, plan: Plan) -> None:
    with database.transaction() as session:
        session.get_one(BenchRow, bench).plan = plan.model_dump(mode="json")


def _add_run(
    session: Session, command: Command, task: Task, device: Device, plan: Plan, bench: int | None
) -> int:
    row = RunRow(
        name=task.context.name,
        command=command,
        bench_id=bench,
        task=task.model_dump(mode="json"),
        device=device.model_dump(mode="json"),
        plan=plan.model_dump(mode="json"),
        owner=this_process(),
        status="queued",
        baselines=[],
    )
    session.add(row)
    session.flush()
    return row.id


class Journal:
    def __init__(self, database: Database, run: int) -> None:
        """Takes the run over. An owner on another machine finds that out at its next write."""
        self.run = run
        self.database = database
        self._owner = this_process()
        with database.transaction() as session:
            row = session.get_one(RunRow, run, with_for_update=True)
            is_taken = row.status in ("queued", "running") and row.owner != self._owner
            if is_taken and is_alive_here(row.owner):
                raise RunIsBusy(
                    f"Run {run} is still going, in process {row.owner['pid']}. "
                    "Wait for it, or stop that first."
                )
            row.owner, row.status, row.reason, row.ended = self._owner, "running", "", None

    def set_plan(self, plan: Plan) -> None:
        """A run that needs approval always will."""
        with self._writing() as (_, run):
            needs_approval = plan.needs_approval or run.plan.get("needs_approval", False)
            run.plan = plan.model_dump(mode="json") | {"needs_approval": needs_approval}

    def set_survey(self, survey: Survey) -> None:
        with self._writing() as (_, run):
            run.survey = survey.model_dump(mode="json")
            run.baselines = run.survey["baselines"]

    def add_device_seconds(self, seconds: float) -> None:
        with self._writing() as (_, run):
            run.device_seconds += seconds

    def set_baselines(self, baselines: Sequence[Baseline]) -> None:
        with self._writing() as (_, run):
            run.baselines = [baseline.model_dump(mode="json") for baseline in baselines]

    def set_seconds(self, seconds: float) -> None:
        with self._writing() as (_, run):
            run.seconds = seconds

    def add_request(self, request: Request) -> None:
        with self._writing() as (session, _):
            document = request.model_dump(mode="json")
            session.add(ExchangeRow(run_id=self.run, key=request.key, request=document))

    def add_candidate(self, candidate: Candidate) -> None:
        with self._writing() as (session, _):
            self._candidate_row(session, candidate)

    def add_attempt(
        self, attempt: Attempt, wins: Sequence[Lead] = (), revoked: Sequence[Winner] = ()
    ) -> None:
        """`revoked` are the winners that it shows to be wrong. Their evaluations stay on record."""
        with self._writing() as (session, run):
            run.device_seconds += attempt.evaluation.seconds
            row = EvaluationRow(
                candidate=self._candidate_row(session, attempt.candidate),
                verdict=attempt.evaluation.verdict.value,
                details=attempt.evaluation.model_dump(mode="json"),
            )
            session.add(row)
            session.add_all(
                WinnerRow(
                    run_id=self.run, evaluation=row, workload=lead.workload, speedup=lead.speedup
                )
                for lead in wins
            )
            for lead in (winner.lead for winner in revoked):
                key = {"run_id": self.run, "workload": lead.workload, "speedup": lead.speedup}
                session.execute(delete(WinnerRow).filter_by(**key))

    def set_wins(self, wins: Sequence[Winner]) -> None:
        """In place of the earlier ones. Each was measured by one of the run's evaluations."""
        query = select(EvaluationRow).join(CandidateRow).where(CandidateRow.run_id == self.run)
        with self._writing() as (session, _):
            session.execute(delete(WinnerRow).filter_by(run_id=self.run))
            for win in wins:
                rows = session.scalars(query.filter_by(digest=win.entry.candidate.digest)).all()
                lead = win.lead.model_dump(mode="json")
                session.add(
                    WinnerRow(
                        run_id=self.run,
                        evaluation=next(row for row in rows if lead in row.details["leads"]),
                        workload=win.lead.workload,
                        speedup=win.lead.speedup,
                    )
                )

    def add_release(
        self,
        routes: Sequence[Route],
        seen: Sequence[Release] | None = None,
        remarks: Sequence[str] = (),
    ) -> bool:
        """It adds none if the releases are no longer those that were `seen`."""
        with self._writing() as (session, run):
            if seen is not None and not _are_as_seen(session, run, seen):
                return False
            append_release(session, run, routes, remarks)
            return True

    def set_approval(
        self, routes: Sequence[Route], seen: Sequence[Release], waiting: Approval | None
    ) -> bool:
        """In place of the one that was `waiting`, unless something has changed since."""
        with self._writing() as (session, run):
            if not _are_as_seen(session, run, seen):
                return False
            row = waiting_row(session, run.name, run.device["kind"])
            if (row and row.id) != (waiting and waiting.id):
                return False
            propose(session, run, routes, row)
            return True

    def set_recheck(self, route: Route, recheck: Recheck) -> None:
        """Wherever that route now stands or waits."""
        with self._writing() as (session, run):
            releases = locked_releases(session, run.name, run.device["kind"])
            current = next((row for row in reversed(releases) if not row.withdrawn), None)
            for row in (current, waiting_row(session, run.name, run.device["kind"])):
                if row:
                    row.routes = [_rechecked(each, route, recheck) for each in row.routes]

    def end(self, status: Status, reason: str = "") -> None:
        with self._writing() as (_, run):
            run.status, run.reason, run.ended = status, reason, now()

    @contextmanager
    def _writing(self) -> Iterator[tuple[Session, RunRow]]:
        with self.database.transaction() as session:
            run = locked_run(session, self.run)
            if run.owner != self._owner:
                raise RunIsBusy(
                    f"Run {self.run} was resumed on {run.owner['host']}, and goes on there."
                )
            yield session, run

    def _candidate_row(self, session: Session, candidate: Candidate) -> CandidateRow:
        key = {"run_id": self.run, "digest": candidate.digest}
        row = session.scalar(select(CandidateRow).filter_by(**key))
        if row is None:
            row = CandidateRow(**key, **candidate.model_dump())
            session.add(row)
        return row


def _are_as_seen(session: Session, run: RunRow, seen: Sequence[Release]) -> bool:
    rows = locked_releases(session, run.name, run.device["kind"])
    states = [(row.number, bool(row.withdrawn)) for row in rows]
    return states == [(release.number, bool(release.withdrawn)) for release in seen]


def _rechecked(stored: Document, route: Route, recheck: Recheck) -> Document:
    found = Route.model_validate(stored)
    if is_same_route(found, route) and found.lead == route.lead:
        return stored | {"recheck": recheck.model_dump(mode="json")}
    return stored
