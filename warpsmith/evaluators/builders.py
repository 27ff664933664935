"""Sandboxes without a GPU, which compile the next candidates while the GPU judges this one."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from queue import LifoQueue

from warpsmith.errors import NoSandbox
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.sandboxing import kernel_policy
from warpsmith.sandbox.sandbox import ChildEnded, Sandbox

MAX_SANDBOXES = 4  # each holds its own import of torch; within one, forks add parallel work
CORES_FOR_THE_JUDGE = 3


class Builders:
    """A build only saves time. Whatever goes wrong in it happens again before the judge."""

    def __init__(self) -> None:
        cores = max(1, len(os.sched_getaffinity(0)) - CORES_FOR_THE_JUDGE)
        count = max(1, min(MAX_SANDBOXES, cores // 2))
        self._forks = cores // count
        self._policy = replace(kernel_policy("cpu"), module="warpsmith.evaluators.rehearsal")
        self._sandboxes = [Sandbox(self._policy) for _ in range(count)]
        self._idle: LifoQueue[int] = LifoQueue()
        for number in range(count):
            self._idle.put(number)
        self._threads = ThreadPoolExecutor(count)

    def submit(self, order: Order) -> Future[str]:
        return self._threads.submit(self._build, order)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for sandbox in self._sandboxes:
            sandbox.kill()  # which ends the builds under way
        self._threads.shutdown()
        for sandbox in self._sandboxes:
            sandbox.close()

    def _build(self, order: Order) -> str:
        number = self._idle.get()
        try:
            if not self._sandboxes[number].alive:
                self._sandboxes[number].close()
                self._sandboxes[number] = Sandbox(self._policy)
            with suppress(ChildEnded, NoSandbox):
                child = self._sandboxes[number].spawn()
                reply = child.ask(
                    {"order": order.model_dump(), "forks": self._forks}, order.timeout
                )
                child.close()
                return str(reply.get("builds", ""))
            return ""
        finally:
            self._idle.put(number)
