"""The evaluators that a run can use, wherever they are."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import Protocol, TypeVar

from warpsmith.context.source import ContextSource
from warpsmith.evaluators.builders import Builders
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.machine import resolve_device_type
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


def refuse_oversized(context: ContextSource, asked: DeviceType | None) -> None:
    """Before the workers start. Only they know the devices of a cluster."""
    if not os.environ.get("RAY_ADDRESS"):
        require_room_here(context, resolve_device_type(asked))


@contextmanager
def open_workers(asked: DeviceType | None, one_is_enough: bool = False) -> Iterator[Workers]:
    """On the cluster at RAY_ADDRESS if that is set, and else on this machine."""
    if address := os.environ.get("RAY_ADDRESS"):
        from warpsmith.workers.cluster import cluster_ray
        from warpsmith.workers.pool import Pool

        with cluster_ray(address, asked) as device_type, closing(Pool(device_type)) as pool:
            yield pool
        return
    device_type = resolve_device_type(asked)
    require_compiler()
    choose_isolation()
    if one_is_enough:
        with closing(InProcess(Evaluator(device_type))) as workers:
            yield workers
        return
    from warpsmith.workers.embedded import embedded_ray

    with embedded_ray(device_type):
        from warpsmith.workers.pool import Pool

        yield Pool(device_type)
