"""The route of the service's processes and their devices."""

from collections.abc import Sequence

from warpsmith.evaluators.offer import Offer
from warpsmith.service.api.replies import Workers
from warpsmith.service.api.routing import Stored, new_router
from warpsmith.storage.runners import Runner, live_runners

router = new_router("workers")


@router.get("")
def list_workers(database: Stored) -> Workers:
    runners = live_runners(database)
    return Workers(runners=runners, devices=offers_of(runners))


def offers_of(runners: Sequence[Runner]) -> list[Offer]:
    """Each once, though all runners on one cluster report it. Two nodes may share a name."""
    found: dict[tuple[str, str], list[Offer]] = {}
    for runner in runners:
        own: dict[tuple[str, str], list[Offer]] = {}
        for offer in runner.offers:
            own.setdefault((offer.node, offer.kind), []).append(offer)
        found |= own
    return [offer for key in sorted(found) for offer in found[key]]
