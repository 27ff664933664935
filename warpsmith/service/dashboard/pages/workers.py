"""The devices that jobs can run on, and the service processes that hand them out."""

from datetime import timedelta

from fastapi import APIRouter, Request, Response

from warpsmith.service.dashboard.paging import Cursor, by_position
from warpsmith.service.dashboard.rendering import TheDatabase, page
from warpsmith.storage.jobs import count_jobs
from warpsmith.storage.row import now
from warpsmith.storage.runners import Runner, live_runners

STARTING = timedelta(minutes=1)  # until then, knowing of no devices is no cause for alarm

router = APIRouter()


def is_starting(runner: Runner) -> bool:
    return not runner.offers and runner.created is not None and now() - runner.created < STARTING


@router.get("/workers")
def workers(request: Request, database: TheDatabase, start: Cursor = None) -> Response:
    runners = live_runners(database)
    # The processes of one cluster all report the same devices. Two machines may share a name.
    views = {tuple((o.node, o.kind) for o in each.offers): each.offers for each in runners}
    offers = [offer for view in views.values() for offer in view]
    offers.sort(key=lambda each: (not each.problem, each.type != "cuda", each.kind, each.node))
    return page(
        request,
        "workers.html",
        runners=runners,
        starting=list(filter(is_starting, runners)),
        offers=by_position(offers, start),
        usable=[offer for offer in offers if not offer.problem],
        counts=count_jobs(database),
    )
