"""Workers on Ray: an actor with an evaluator for each device, of as many as the work can use."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import TypeVar

import ray

from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.offer import Offer
from warpsmith.evaluators.order import Order
from warpsmith.workers.batch import Batch
from warpsmith.workers.cluster import cluster_ray, notices_on_stderr
from warpsmith.workers.group import Node
from warpsmith.workers.holdings import Holdings
from warpsmith.workers.tenure import Shared, Sole, Tenure

T = TypeVar("T")


class Pool:
    def __init__(self, holdings: Holdings, may_lose_nodes: bool) -> None:
        self._holdings = holdings
        self._may_lose_nodes = may_lose_nodes
        [(_, self.device)] = self.map([Evaluator.device])

    def map(self, requests: Iterable[Callable[[Evaluator], T]]) -> Iterator[tuple[int, T]]:
        batch = Batch(self._holdings, self._may_lose_nodes)
        with self._holdings.used_by(batch):
            yield from batch.answers(requests)

    def build(self, order: Order) -> Future[str]:
        return self._holdings.building.submit(order)


@contextmanager
def cluster_pool(address: str, asked: str | None) -> Iterator[Pool]:
    with (
        notices_on_stderr(),
        cluster_ray(address, "cuda" if asked == "cuda" else None),
        _open(Shared(address, asked)) as pool,
    ):
        yield pool


@contextmanager
def embedded_pool(offer: Offer) -> Iterator[Pool]:
    """On the Ray that this process has started."""
    [node] = ray.nodes()
    with (
        notices_on_stderr(),
        _open(Sole(Node(id=node["NodeID"], cores=1, offers=(offer,)))) as pool,
    ):
        yield pool


@contextmanager
def _open(tenure: Tenure) -> Iterator[Pool]:
    with closing(Holdings(tenure)) as holdings:
        yield Pool(holdings, may_lose_nodes=tenure.is_shared)
