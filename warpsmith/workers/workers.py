"""The evaluators that a run can use, wherever they are."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import Protocol, TypeVar

from warpsmith.context.source import ContextSource
from warpsmith.evaluators.builders import Builders
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.machine import (
    describe_device,
    named_gpus,
    offers_here,
    resolve_device_type,
)
from warpsmith.evaluators.offer import Offer, choose
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.room import require_room_here
from warpsmith.evaluators.sandboxing import require_compiler
from warpsmith.sandbox.isolation import choose_isolation

T = TypeVar("T")
Request = Callable[[Evaluator], T]


class Workers(Protocol):
    device: Device
    """What all of the devices are like."""

    def map(self, requests: Iterable[Request[T]]) -> Iterator[tuple[int, T]]:
        """Each request's position and answer, as the answers arrive."""

    def build(self, order: Order) -> Future[str]:
        """Compiles on spare CPUs."""


def ask(workers: Workers, request: Request[T]) -> T:
    [(_, answer)] = workers.map([request])
    return answer


class InProcess:
    """One evaluator in this process, which spares a single check the start of Ray."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._builders: Builders | None = None
        self.device = evaluator.device()

    def map(self, requests: Iterable[Request[T]]) -> Iterator[tuple[int, T]]:
        return enumerate(request(self._evaluator) for request in requests)

    def build(self, order: Order) -> Future[str]:
        self._builders = self._builders or Builders()
        return self._builders.submit(order)

    def close(self) -> None:
        if self._builders:
            self._builders.close()
        self._evaluator.close()


def refuse_oversized(context: ContextSource, asked: str | None) -> None:
    """Before the workers start. Only they know the devices of a cluster."""
    if not os.environ.get("RAY_ADDRESS"):
        offer = _offer_here(asked)
        if _is_first(offer):
            require_room_here(context, offer.type)


@contextmanager
def open_workers(asked: str | None, one_is_enough: bool = False) -> Iterator[Workers]:
    """On the cluster at RAY_ADDRESS if that is set, and else on this machine.

    `asked` is cpu, cuda, a kind or words of one. On a cluster this waits for a device to come free.
    """
    if address := os.environ.get("RAY_ADDRESS"):
        from warpsmith.workers.pool import cluster_pool

        with cluster_pool(address, asked) as pool:
            yield pool
        return
    offer = _offer_here(asked)
    require_compiler()
    choose_isolation()
    if one_is_enough and _is_first(offer):
        with closing(InProcess(Evaluator(offer.type))) as workers:
            yield workers
        return
    from warpsmith.workers.embedded import embedded_ray

    with embedded_ray(offer.type, offer.count, visible=_names_of(offer)):
        from warpsmith.workers.pool import embedded_pool  # only now may Ray be imported

        with embedded_pool(offer) as pool:
            yield pool


def _offer_here(asked: str | None) -> Offer:
    if asked == "cuda":
        resolve_device_type("cuda")  # says why there is no GPU
    return choose(asked, offers_here(0 if asked == "cpu" else named_gpus()), "This machine")


def _is_first(offer: Offer) -> bool:
    """An evaluator uses the first GPU that its process sees."""
    return describe_device(offer.type).kind == offer.kind


def _names_of(offer: Offer) -> str | None:
    """Those in CUDA_VISIBLE_DEVICES that are of its kind."""
    if offer.type == "cpu" or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return None
    names = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[: named_gpus()]
    kinds = (describe_device("cuda", index).kind for index in range(len(names)))
    return ",".join(name for name, kind in zip(names, kinds, strict=True) if kind == offer.kind)
