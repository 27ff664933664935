"""Writes one run down as it happens. Every call commits."""

import socket
from collections.abc import Sequence

import psutil
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Baseline, Lead, Task
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.records import Attempt, Command, Reply, Route, Status, Winner
from warpsmith.storage.tables import (
    CandidateRow,
    EvaluationRow,
    ReleaseRow,
    ReplyRow,
    RunRow,
    WinnerRow,
    now,
)


class Journal:
    def __init__(
        self, database: Database, command: Command, task: Task, device: Device, model: str | None
    ) -> None:
        self._database = database
        process = psutil.Process()
        row = RunRow(
            name=task.context.name,
            command=command,
            task=task.model_dump(mode="json"),
            device=device.model_dump(mode="json"),
            model=model,
            owner={"host": socket.gethostname(), "pid": process.pid, "born": process.create_time()},
            status="running",
            baselines=[],
        )
        with database.transaction() as session:
            session.add(row)
            session.flush()
            self.run = row.id

    def set_baselines(self, baselines: Sequence[Baseline]) -> None:
        with self._database.transaction() as session:
            documents = [baseline.model_dump(mode="json") for baseline in baselines]
            session.get_one(RunRow, self.run).baselines = documents

    def add_reply(self, reply: Reply) -> None:
        with self._database.transaction() as session:
            session.add(ReplyRow(run_id=self.run, details=reply.model_dump(mode="json")))

    def add_candidate(self, candidate: Candidate) -> None:
        with self._database.transaction() as session:
            self._candidate_row(session, candidate)

    def add_attempt(self, attempt: Attempt, wins: Sequence[Lead] = ()) -> None:
        with self._database.transaction() as session:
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

    def revoke(self, winner: Winner) -> None:
        """For a winner that failed a later evaluation. Its own evaluation stays on record."""
        with self._database.transaction() as session:
            rows = select(WinnerRow).filter_by(run_id=self.run, workload=winner.lead.workload)
            for row in session.scalars(rows.filter_by(speedup=winner.lead.speedup)):
                session.delete(row)

    def add_release(self, routes: Sequence[Route]) -> None:
        with self._database.transaction() as session:
            run = session.get_one(RunRow, self.run)
            same = (ReleaseRow.name == run.name, ReleaseRow.device_kind == run.device["kind"])
            last = session.scalar(select(func.max(ReleaseRow.number)).where(*same))
            row = ReleaseRow(
                name=run.name,
                device_kind=run.device["kind"],
                number=(last or 0) + 1,
                run_id=self.run,
                routes=[route.model_dump(mode="json") for route in routes],
            )
            session.add(row)

    def end(self, status: Status) -> None:
        with self._database.transaction() as session:
            run = session.get_one(RunRow, self.run)
            run.status, run.ended = status, now()

    def _candidate_row(self, session: Session, candidate: Candidate) -> CandidateRow:
        key = {"run_id": self.run, "digest": candidate.digest}
        row = session.scalar(select(CandidateRow).filter_by(**key))
        if row is None:
            row = CandidateRow(**key, **candidate.model_dump())
            session.add(row)
        return row
