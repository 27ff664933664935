"""One Ray actor for each device, and each with an evaluator."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import cycle, islice
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from warpsmith.errors import WarpsmithError, WorkerFailed
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.order import Order
from warpsmith.workers.worker import BuildWorker, Worker

T = TypeVar("T")
CLOSE_SECONDS = 3


class Pool:
    def __init__(self, device_type: DeviceType, kind: str) -> None:
        nodes = [node for node in ray.nodes() if node["Alive"] and _devices_on(node, device_type)]
        self._actors = [
            _start(Worker, node, device_type, gpus=int(device_type == "cuda"))
            for node in nodes
            for _ in range(_devices_on(node, device_type))
        ]
        # A GPU's builders load while the baseline compiles. A CPU run seldom needs any.
        builders = (_start(BuildWorker, node) for node in nodes)
        self._builders = cycle(list(builders) if device_type == "cuda" else builders)
        if not self._actors:
            raise WorkerFailed(f"No Ray node offers a {device_type} device. Check `ray status`.")
        asked = [actor.answer.remote(Evaluator.device) for actor in self._actors]
        devices: list[Device] = [_result(answer) for answer in asked]
        # Times from two kinds of device cannot be compared, so only the first kind is used.
        self.device = next(device for device in devices if device.kind == kind)
        self._actors = [
            actor
            for actor, device in zip(self._actors, devices, strict=True)
            if device.kind == self.device.kind
        ]

    def map(self, requests: Iterable[Callable[[Evaluator], T]]) -> Iterator[tuple[int, T]]:
        waiting = enumerate(requests)
        idle = deque(self._actors)
        running: dict[Any, tuple[int, Any]] = {}
        while True:
            for position, request in islice(waiting, len(idle)):
                actor = idle.popleft()
                running[actor.answer.remote(request)] = (position, actor)
            if not running:
                return
            [done], _ = ray.wait(list(running))
            position, actor = running.pop(done)
            idle.appendleft(actor)  # it has the candidate loaded, if the next request wants it
            yield position, _result(done)

    def build(self, order: Order) -> Future[str]:
        future: Future[str] = next(self._builders).build.remote(order).future()
        return future

    def close(self) -> None:
        with suppress(RayError):
            closing = [actor.answer.remote(Evaluator.close) for actor in self._actors]
            ray.get(closing, timeout=CLOSE_SECONDS)


def _start(kind: type, node: dict[str, Any], *arguments: object, gpus: int = 0) -> Any:
    actor: Any = ray.remote(kind)
    return actor.options(
        num_cpus=0,
        num_gpus=gpus,
        max_restarts=-1,
        max_task_retries=1,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
    ).remote(*arguments)


def _devices_on(node: dict[str, Any], device_type: DeviceType) -> int:
    resources = node["Resources"]
    return int(resources.get("GPU", 0)) if device_type == "cuda" else int("CPU" in resources)


def _result(answer: Any) -> Any:
    try:
        result = ray.get(answer)
    except RayError as error:
        cause = str(getattr(error, "cause", error)).strip().splitlines()
        raise WorkerFailed(
            f"A worker failed: {' '.join(cause[:3])} Check that its machine has free memory, "
            "and run `warpsmith doctor` there."
        ) from error
    if isinstance(result, WarpsmithError):
        raise result
    return result
