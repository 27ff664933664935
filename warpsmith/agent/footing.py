"""What a run builds on: the releases of its name, and the code that waits for approval."""

from dataclasses import dataclass

from warpsmith.agent.history import History
from warpsmith.storage.approvals import Approval, is_overtaken, list_approvals, waiting_approval
from warpsmith.storage.database import Database
from warpsmith.storage.queries import find_run
from warpsmith.storage.records import Release, Route
from warpsmith.storage.releases import all_releases
from warpsmith.storage.routes import routes_in

MOST_DECLINED = 100_000  # more than a person decides on


@dataclass(frozen=True)
class Footing:
    """As of one moment. A rollback, a decision or another run may change it at any time."""

    releases: list[Release]
    current: Release | None
    approval: Approval | None
    """A run that needs none must not see it, or it would release that code."""
    declined: list[Approval]
    """On any kind of device."""
    released: list[Route]
    waiting: list[Route]
    """Both are empty where the reference has changed."""

    @classmethod
    def of(cls, history: History, database: Database) -> "Footing":
        context, kind = history.task.context, history.device.kind
        approval = None
        if history.plan.needs_approval:
            approval = waiting_approval(database, context.name, kind)
        releases = all_releases(database, context.name, kind)
        current = next((each for each in reversed(releases) if not each.withdrawn), None)
        released, waiting = [], []
        if current and current.context.fingerprint == context.fingerprint:
            released = routes_in(current)
        if approval and _fingerprint_of(database, approval) == context.fingerprint:
            rivals = releases if released else []
            waiting = [route for route in approval.new_routes if not is_overtaken(route, rivals)]
        declined = list_approvals(database, "declined", context.name, limit=MOST_DECLINED)
        return cls(releases, current, approval, declined, released, waiting)


def _fingerprint_of(database: Database, approval: Approval) -> str:
    return find_run(database, approval.run).task.context.fingerprint
