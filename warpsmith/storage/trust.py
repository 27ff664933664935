"""Tells a model's new code from code that was released or approved before."""

from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import or_, select

from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.row import Document
from warpsmith.storage.tables import ApprovalRow, CandidateRow, ReleaseRow

_NOT_FROM_A_MODEL = ("library", "user")
_ROWS_AT_A_TIME = 20  # each holds the sources of its kernels


def new_code_among(database: Database, name: str, candidates: Iterable[Candidate]) -> set[str]:
    """Their sources. Only the very same text counts, since a model can write anything around it.

    The one exception is an adapter that warpsmith itself has put behind a released kernel.
    """
    unknown = [each for each in candidates if each.origin not in _NOT_FROM_A_MODEL]
    if not unknown:
        return set()
    digests = [digest for each in unknown for digest in _vouchers(each)]
    runs = select(CandidateRow.run_id).where(CandidateRow.digest.in_(digests))
    near = or_(ReleaseRow.name == name, ReleaseRow.run_id.in_(runs))
    released = select(ReleaseRow.routes).order_by(ReleaseRow.id.desc())
    approved = select(ApprovalRow.routes).filter_by(name=name, state="approved")
    with database.reading() as session:
        for query in (released.where(near), approved, released.where(~near)):
            with session.scalars(query.execution_options(yield_per=_ROWS_AT_A_TIME)) as rows:
                for routes in rows:
                    known = set(_digests_in(routes))
                    if not (unknown := [each for each in unknown if not known & _vouchers(each)]):
                        return set()
            if query is approved and all(each.origin == "model" for each in unknown):
                break  # only what is borrowed can be of a run whose candidates were pruned
    return {each.source for each in unknown}


def _vouchers(candidate: Candidate) -> set[str]:
    is_adapted = candidate.origin == "release" and candidate.parent
    return {candidate.digest, *([str(candidate.parent)] if is_adapted else [])}


def _digests_in(routes: Sequence[Document]) -> Iterator[str]:
    entries = filter(None, (route.get("entry") for route in routes))
    return (Candidate.model_validate(entry["candidate"]).digest for entry in entries)
