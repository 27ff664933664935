"""What runs on a Ray node: a probe, an actor with a device's evaluator, and one with builders."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import ray

from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.builders import Builders
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.offer import Offer
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.sandboxing import start_sandboxes
from warpsmith.workers.doubt import may_be_garbled


def probe(gpus: int) -> list[Offer]:
    from warpsmith.evaluators.machine import offers_here

    return offers_here(gpus)


class Worker:
    """Errors are returned, because raised ones would arrive wrapped in Ray's traceback."""

    def __init__(self, grace_seconds: float) -> None:
        """It must outlive a doubtful answer by `grace_seconds`, or the answer dies with it."""
        self._grace_seconds = grace_seconds
        self._evaluator: Any = None

    def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def load(self, device_type: DeviceType) -> Device | WarpsmithError:
        try:
            sandboxes = start_sandboxes(device_type)
            # Only now, so that three imports of torch run side by side.
            from warpsmith.evaluators.evaluator import Evaluator

            self._evaluator = evaluator = Evaluator(device_type, sandboxes)
        except WarpsmithError as error:
            return error
        return evaluator.device()

    def answer(self, request: Callable[[Any], object]) -> object:
        try:
            answer = request(self._evaluator)
        except WarpsmithError as error:
            answer = error
        except Exception:
            time.sleep(self._grace_seconds)
            raise
        if may_be_garbled(answer):
            time.sleep(self._grace_seconds)
        return answer

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()


class BuildWorker:
    def __init__(self) -> None:
        self._builders = Builders()

    async def build(self, order: Order) -> str:
        return await asyncio.wrap_future(self._builders.submit(order))

    def close(self) -> None:
        self._builders.close()
