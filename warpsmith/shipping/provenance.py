"""Finds who wrote a released kernel, and what the judge said of it."""

from sqlalchemy import select

from warpsmith.evaluators.evaluation import Evaluation
from warpsmith.kernels.candidate import Candidate, Origin
from warpsmith.storage.database import Database
from warpsmith.storage.queries import attempts_of, find_run
from warpsmith.storage.records import Route
from warpsmith.storage.tables import CandidateRow
from warpsmith.value import Value


class Provenance(Value, frozen=True):
    origin: Origin
    """Where it first came from, however many releases have handed it on since."""
    models: tuple[str, ...] = ()
    """Those that the run could ask, if it asked any itself."""


def provenance_of(database: Database, candidate: Candidate) -> Provenance:
    digests = [candidate.digest, candidate.parent]
    for digest in digests if candidate.origin == "release" else digests[:1]:
        query = select(CandidateRow.run_id, CandidateRow.origin).filter_by(digest=digest)
        with database.transaction() as session:
            first = session.execute(query.order_by(CandidateRow.id)).first()
        if first and first.origin != "release":
            plan = find_run(database, first.run_id).plan
            models = tuple(filter(None, (plan.model, plan.fallback_model)))
            return Provenance(origin=first.origin, models=models)
    return Provenance(origin=candidate.origin)


def confirmation_of(database: Database, route: Route) -> Evaluation | None:
    """The evaluation that measured its lead, perhaps for an earlier release."""
    digest = route.entry and route.entry.candidate.digest
    query = select(CandidateRow.run_id).filter_by(digest=digest).order_by(CandidateRow.id.desc())
    with database.transaction() as session:
        runs = list(session.scalars(query))
    evaluations = (attempt.evaluation for run in runs for attempt in attempts_of(database, run))
    return next((each for each in evaluations if route.lead in each.leads), None)
