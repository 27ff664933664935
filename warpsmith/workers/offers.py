"""The devices that a job could have, as they come and go."""

import os
from collections import Counter
from collections.abc import Iterator

from warpsmith.evaluators.offer import Offer


def watch_offers() -> Iterator[list[Offer]]:
    """Each pull looks again: at the cluster at RAY_ADDRESS if that is set, else at this machine."""
    address = os.environ.get("RAY_ADDRESS")
    return _on_a_cluster(address) if address else _here()


def _here() -> Iterator[list[Offer]]:
    from warpsmith.evaluators.machine import named_gpus, offers_here

    offers = offers_here(named_gpus())
    while True:
        yield offers
        if any(offer.problem for offer in offers):  # someone may have cured it
            offers = offers_here(named_gpus())


def _on_a_cluster(address: str) -> Iterator[list[Offer]]:
    from warpsmith.workers.board import Board
    from warpsmith.workers.census import Census
    from warpsmith.workers.cluster import cluster_ray, from_head, notices_on_stderr

    with notices_on_stderr(), cluster_ray(address, None):
        census, board = Census(), Board()
        nodes = census.settled()
        while True:
            claims = from_head(address, board.read).values()
            busy = Counter((node, claim.type) for claim in claims for node in claim.nodes)
            yield [
                offer.model_copy(update={"busy": min(offer.count, busy[node.id, offer.type])})
                for node in nodes
                for offer in node.offers
            ]
            nodes = from_head(address, census.nodes)
