"""The parts of one run, each without what is too long for a page that lists them."""

import json

from sqlalchemy import Text, cast, select

from warpsmith.evaluators.survey import Demand, Rates
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.exchange import Exchange, Reply
from warpsmith.storage.records import Attempt
from warpsmith.storage.tables import CandidateRow, EvaluationRow, ExchangeRow, RunRow
from warpsmith.value import Value


class Limits(Value, frozen=True):
    """What bounds one workload on one device."""

    sizes: dict[str, int]
    demand: Demand
    rates: Rates


def candidates_and_attempts(
    database: Database, run: int, only: str | None = None
) -> tuple[list[Candidate], list[Attempt]]:
    """Without profiles. `only` is the digest of the one candidate whose attempts come, whole."""
    candidates = select(CandidateRow).filter_by(run_id=run)
    # Parsed one at a time. Megabytes of dictionaries at once would set off a full collection.
    unparsed = cast(EvaluationRow.details, Text)
    query = select(EvaluationRow.id, EvaluationRow.candidate_id, unparsed)
    with database.reading() as session:
        rows = sorted(session.scalars(candidates), key=lambda row: row.id)
        by_id = {row.id: Candidate.model_validate(row, from_attributes=True) for row in rows}
        wanted = [row.id for row in rows if only in (None, row.digest)]
        found = session.execute(query.where(EvaluationRow.candidate_id.in_(wanted))).all()
    attempts = []
    for _, candidate, text in sorted(found):
        details = json.loads(text) | ({} if only else {"profiles": ()})
        attempts.append(Attempt(candidate=by_id[candidate], evaluation=details))
    return list(by_id.values()), attempts


def replies_of(database: Database, run: int) -> list[Reply | None]:
    """One for each request, the first of which has the number 1."""
    query = select(ExchangeRow.id, ExchangeRow.reply).filter_by(run_id=run)
    with database.reading() as session:
        rows = sorted(session.execute(query), key=lambda row: row.id)
    return [Reply.model_validate(reply) if reply else None for _, reply in rows]


def find_exchange(database: Database, run: int, number: int) -> Exchange | None:
    with database.reading() as session:
        ids = sorted(session.scalars(select(ExchangeRow.id).filter_by(run_id=run)))
        if not 0 < number <= len(ids):
            return None
        row = session.get_one(ExchangeRow, ids[number - 1])
        return Exchange.model_validate(row, from_attributes=True)


def limits_of(database: Database, run: int, fingerprint: str) -> list[Limits]:
    """Empty if the run was for another version of the context.

    The survey is read whole, since PostgreSQL cannot pick from JSON that holds a NUL.
    """
    with database.reading() as session:
        row = session.execute(select(RunRow.task, RunRow.survey).filter_by(id=run)).first()
    if row is None or row.survey is None or row.task["context"]["fingerprint"] != fingerprint:
        return []
    return [
        Limits(sizes=workload["sizes"], demand=study["demand"], rates=row.survey["rates"])
        for workload, study in zip(row.task["workloads"], row.survey["studies"], strict=False)
    ]
