"""New code from a model that waits for a person, and that person's decision."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from warpsmith.context.source import ContextSource
from warpsmith.errors import Conflict, UnknownName
from warpsmith.kernels.candidate import Candidate
from warpsmith.storage.database import Database
from warpsmith.storage.figures import speedup_of
from warpsmith.storage.queries import LONGEST_NUMBER, release_from
from warpsmith.storage.records import Release, Route
from warpsmith.storage.releases import append_release, locked_releases, locked_run
from warpsmith.storage.routes import bounded, is_same, joined, ratio, routes_in, serving
from warpsmith.storage.row import now
from warpsmith.storage.tables import ApprovalRow
from warpsmith.value import Value

State = Literal["waiting", "approved", "declined", "superseded"]


class Approval(Value, frozen=True):
    id: int
    name: str
    device_kind: str
    run: int
    routes: tuple[Route, ...]
    """The whole release that it proposes. Those with new code have `waits_after`."""
    state: State
    created: datetime
    decided: datetime | None
    decided_by: str | None
    release: int | None
    """The number of the release that it became."""
    speedup: float
    """Of the proposed release over the baseline."""
    candidates: tuple[Candidate, ...]
    """The new code, which is what the person reads."""

    @property
    def new_routes(self) -> list[Route]:
        return [route for route in self.routes if route.waits_after is not None]


def list_approvals(
    database: Database, state: State | None = None, name: str | None = None, limit: int = 50
) -> list[Approval]:
    """The newest comes first."""
    given = {"state": state, "name": name}
    query = select(ApprovalRow).filter_by(**{k: v for k, v in given.items() if v is not None})
    with database.reading() as session:
        rows = session.scalars(query.order_by(ApprovalRow.id.desc()).limit(limit))
        return list(map(approval_from, rows))


def count_waiting(database: Database) -> int:
    query = select(func.count(ApprovalRow.id)).filter_by(state="waiting")
    with database.reading() as session:
        return session.execute(query).scalar_one()


def find_approval(database: Database, id: int) -> Approval:
    with database.reading() as session:
        return approval_from(_row(session, id))


def approve(database: Database, id: int, author: str) -> Approval:
    """Its new code joins the release that is current by now."""
    with _deciding(database, id, author, "approved") as (session, row):
        releases = list(map(release_from, locked_releases(session, row.name, row.device_kind)))
        context = ContextSource.model_validate(row.run.task["context"])
        routes = _approved_routes(approval_from(row), context, releases)
        row.release = append_release(session, row.run, routes, [f"{author} approved it."])
        return approval_from(row)


def decline(database: Database, id: int, author: str) -> Approval:
    """No later run of its name lets that code win."""
    with _deciding(database, id, author, "declined") as (_, row):
        return approval_from(row)


def waiting_approval(database: Database, name: str, device_kind: str) -> Approval | None:
    with database.reading() as session:
        return approval_from(row) if (row := waiting_row(session, name, device_kind)) else None


def waiting_row(session: Session, name: str, device_kind: str) -> ApprovalRow | None:
    """There is one at most, since its writers take turns with those of the releases."""
    query = select(ApprovalRow).filter_by(name=name, device_kind=device_kind, state="waiting")
    return session.scalar(query)


def is_overtaken(route: Route, releases: Sequence[Release]) -> bool:
    """By a released kernel that is at least as fast, and that it was never measured against."""

    def at_its_workload(release: Release | None) -> Route | None:
        routes = release.routes if release else ()
        return next((r for r in routes if r.workload.sizes == route.workload.sizes), None)

    rival = at_its_workload(next((r for r in reversed(releases) if not r.withdrawn), None))
    beaten = at_its_workload(next((r for r in releases if r.number == route.waits_after), None))
    if not (rival and rival.lead and route.lead) or (beaten and is_same(beaten.entry, rival.entry)):
        return False
    return ratio(route.lead, rival.lead) <= 1


def approval_from(row: ApprovalRow) -> Approval:
    routes = list(map(Route.model_validate, row.routes))
    new = (r.entry.candidate for r in routes if r.entry and r.waits_after is not None)
    same = ("id", "name", "device_kind", "state", "created", "decided", "decided_by", "release")
    return Approval(
        **{name: getattr(row, name) for name in same},
        run=row.run_id,
        routes=tuple(routes),
        speedup=speedup_of(routes),
        candidates=tuple({candidate.source: candidate for candidate in new}.values()),
    )


def _row(session: Session, id: int) -> ApprovalRow:
    if 0 < id < 10**LONGEST_NUMBER and (row := session.get(ApprovalRow, id)):
        return row
    raise UnknownName(f"There is no approval {id}. `warpsmith approvals list` shows them.")


@contextmanager
def _deciding(
    database: Database, id: int, author: str, state: State
) -> Iterator[tuple[Session, ApprovalRow]]:
    with database.transaction() as session:
        row = _row(session, id)
        locked_run(session, row.run_id)
        locked_releases(session, row.name, row.device_kind)
        session.refresh(row)
        if row.state != "waiting":
            how = f"{row.state} by {row.decided_by or 'a later run'}"
            raise Conflict(
                f"Approval {id} was {how} already. `warpsmith approvals list` has the others."
            )
        row.state, row.decided, row.decided_by = state, now(), author
        yield session, row


def _approved_routes(
    approval: Approval, context: ContextSource, releases: Sequence[Release]
) -> list[Route]:
    """The proposal's other kernels are left behind, since they may have been rolled back."""

    def refusal(cause: str) -> Conflict:
        return Conflict(
            f"Approval {approval.id} cannot become a release: {cause} "
            f"The next job for {approval.name} replaces it."
        )

    new = approval.new_routes
    number = max((route.waits_after or 0 for route in new), default=0)
    current = next((each for each in reversed(releases) if not each.withdrawn), None)
    if current and current.context.fingerprint != context.fingerprint:
        if current.number != number:
            raise refusal(f"release {current.number} is for another version of the reference.")
        current = None
    if fault := next((route.fault for route in new if route.fault), None):
        raise refusal(fault)
    for candidate in approval.candidates:
        holders = [each for each in releases if _holds(each, candidate)]
        if holders and holders[-1].withdrawn:
            raise refusal(f"{candidate.name} was rolled back with release {holders[-1].number}.")
    overtaken = [route for route in new if current and is_overtaken(route, releases)]
    left = [route for route in new if route not in overtaken]
    if current and overtaken and (context.batch_invariant or not left):
        raise refusal(f"release {current.number} has come since, and is at least as fast.")
    left = [route.model_copy(update={"waits_after": None}) for route in left]
    routes = joined(left, routes_in(current), context.batch_invariant)
    if not context.batch_invariant:
        routes += list(_fences(approval, left, routes, routes_in(current)))
    proposed = [route.workload.sizes for route in approval.routes]
    routes = bounded(routes, proposed)
    order = {repr(sizes): position for position, sizes in enumerate(proposed)}
    return sorted(routes, key=lambda route: order.get(repr(route.workload.sizes), -1))


def _fences(
    approval: Approval, new: Sequence[Route], routes: Sequence[Route], released: Sequence[Route]
) -> Iterator[Route]:
    """Where the new code lost, its ranges must not reach. No kernel that has left comes back."""
    taken = [route.workload.sizes for route in routes]
    for route in (each for each in approval.routes if each.waits_after is None):
        sizes = route.workload.sizes
        if sizes in taken:
            continue
        before, after = serving(released, sizes), serving(routes, sizes)
        if not route.entry and (not before or after in new):
            yield route
        elif after in new:
            stands = before and is_same(before.entry, route.entry)
            yield route if stands else Route(workload=route.workload, runs="eager")


def _holds(release: Release, candidate: Candidate) -> bool:
    return any(r.entry and r.entry.candidate.source == candidate.source for r in release.routes)
