"""The devices that a job could have, as they come and go."""

import os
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
    from warpsmith.workers.census import Census
    from warpsmith.workers.cluster import cluster_ray, require_head

    with cluster_ray(address, None):
        census = Census()
        nodes = census.settled()
        while True:
            yield [offer for node in nodes for offer in node.offers]
            require_head(address)
            nodes = census.nodes()
