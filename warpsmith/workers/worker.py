"""The Ray actors: one holds a device's evaluator, and one a machine's builders."""

import asyncio
from collections.abc import Callable
from typing import Any

from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.builders import Builders
from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.offer import Offer
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.sandboxing import start_sandboxes


def probe(gpus: int) -> list[Offer]:
    from warpsmith.evaluators.machine import offers_here

    return offers_here(gpus)


class Worker:
    """Errors are returned, because raised ones would arrive wrapped in Ray's traceback."""

    def __init__(self, device_type: DeviceType) -> None:
        self._error: WarpsmithError | None = None
        try:
            sandboxes = start_sandboxes(device_type)
            # Only now, so that three imports of torch run side by side.
            from warpsmith.evaluators.evaluator import Evaluator

            self._evaluator = Evaluator(device_type, sandboxes)
        except WarpsmithError as error:
            self._error = error

    def answer(self, request: Callable[[Any], object]) -> object:
        try:
            return self._error or request(self._evaluator)
        except WarpsmithError as error:
            return error


class BuildWorker:
    def __init__(self) -> None:
        self._builders = Builders()

    async def build(self, order: Order) -> str:
        return await asyncio.wrap_future(self._builders.submit(order))
