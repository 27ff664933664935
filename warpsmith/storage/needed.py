"""The runs that releases and approvals still refer to, beyond the ones that made them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import select, true

from warpsmith.evaluators.evaluation import Evaluation, Lead
from warpsmith.storage.database import Database
from warpsmith.storage.records import Route
from warpsmith.storage.tables import ApprovalRow, CandidateRow, EvaluationRow, ReleaseRow

ROWS_AT_A_TIME = 100  # on SQLite, a long read would keep writers waiting


def runs_behind_routes(database: Database) -> set[int]:
    """An export's report says which run first had a kernel, and which measured its lead.

    Of the many that verified it again, only the last is among them.
    """
    leads: defaultdict[str, set[tuple[object, ...]]] = defaultdict(set)
    origins, runs = set(), set()
    for table, counts in ((ReleaseRow, true()), (ApprovalRow, ApprovalRow.state != "superseded")):
        for _, routes in _in_steps(
            database, select(table.id, table.routes).where(counts), table.id
        ):
            for route in map(Route.model_validate, routes):
                if route.recheck:
                    runs.add(route.recheck.run)
                if candidate := route.entry and route.entry.candidate:
                    origins |= {candidate.digest, candidate.parent or candidate.digest}
                    leads[candidate.digest] |= {_key(route.lead)} if route.lead else set()
    for digest in origins:
        first = select(CandidateRow.run_id).filter_by(digest=digest).order_by(CandidateRow.id)
        with database.reading() as session:
            runs.update(session.scalars(first.limit(1)))
    for digest, wanted in leads.items():
        query = select(EvaluationRow.id, CandidateRow.run_id, EvaluationRow.details)
        query = query.join(CandidateRow).where(CandidateRow.digest == digest)
        for _, run, details in _in_steps(database, query, EvaluationRow.id):
            if found := wanted & set(map(_key, Evaluation.model_validate(details).leads)):
                runs.add(run)
                wanted -= found
            if not wanted:
                break
    return runs


def _key(lead: Lead) -> tuple[object, ...]:
    """Without its ranges, which a later release may narrow."""
    return lead.time, lead.lower_bound, lead.wall


def _in_steps(database: Database, query: Any, key: Any) -> Iterator[Any]:
    """The query's first column is the key."""
    last = 0
    while True:
        with database.reading() as session:
            step = query.where(key > last).order_by(key).limit(ROWS_AT_A_TIME)
            rows = session.execute(step).all()
        if not rows:
            return
        yield from rows
        last = rows[-1][0]
