"""Brings new releases and rollbacks into a running engine, and stores what traffic it has had."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from warpsmith.context.text import summary
from warpsmith.errors import StorageFailed
from warpsmith.serving.engine.gate import Gate
from warpsmith.serving.engine.network import Network
from warpsmith.serving.engine.ops import (
    Released,
    compiled_ops,
    contexts_of,
    eager_ops,
    main_shapes,
)
from warpsmith.serving.engine.runner import Runner
from warpsmith.serving.engine.shapes import Shape
from warpsmith.serving.engine.traffic import store_traffic, stored_traffic
from warpsmith.serving.engine.wanted import Releases, Wanted, numbers_of
from warpsmith.storage.database import Database
from warpsmith.storage.deployments import Deployment, Outcome, add_deployment

WAIT_SECONDS = 0.02  # between looks at the other thread
_UNUSED = " No kernel of {} is verified at these sizes: run `optimize --for-serving` again."

Result = TypeVar("Result")
Pause = float | None
"""How long there is nothing to do, if at all."""


class Updates:
    def __init__(self, network: Network, database: Database, note: Callable[[str], None]) -> None:
        self.served: Counter[Shape] = Counter()
        self.rollbacks = 0
        self._network, self._geometry = network, network.geometry
        self._database, self._note = database, note
        self._thread = ThreadPoolExecutor(2)  # a rollback must not wait for a compiler
        self._contexts = contexts_of(self._geometry, {})
        self._wanted = Wanted(database, self._geometry, self._contexts)
        # In torch 2.11, one thread's tracing would fail another's compiled calls.
        torch._dynamo.config.error_on_nested_fx_trace = False
        self.eager = ops = eager_ops(self._contexts)
        if self._geometry.settings.kernels == "compiled":
            ops = compiled_ops(self._contexts, self._geometry)
        self.live = self._plain = Runner(network, ops, {})
        self._plain.rehearse()
        list(self._plain.capture())
        self._gate = Gate(self._plain)
        self._considered = numbers_of({})
        for pause in self._update():
            time.sleep(pause or 0)

    def work(self) -> Iterator[Pause]:
        """Without end, and a little at a time. What compiles or waits is left to another thread."""
        chores = [self._store_traffic, self._update], [self._follow_rollbacks]
        for pauses in zip(*map(self._polling, chores), strict=True):
            yield min(pause or 0 for pause in pauses)

    def _polling(self, chores: Sequence[Callable[[], Iterator[Pause]]]) -> Iterator[Pause]:
        while True:
            until = time.monotonic() + self._geometry.settings.poll_seconds
            while (left := until - time.monotonic()) > 0:
                yield left
            try:
                for chore in chores:
                    yield from chore()
            except StorageFailed as error:
                self._considered = numbers_of(self.live.releases)  # so that it is tried again
                self._note(f"{error} The endpoint goes on as it is.")

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        store_traffic(self._database, self._geometry, self.served)

    def _store_traffic(self) -> Iterator[Pause]:
        served, self.served = self.served, Counter()
        yield from self._aside(lambda: store_traffic(self._database, self._geometry, served))

    def _aside(self, work: Callable[[], Result]) -> Generator[Pause, None, Result]:
        future = self._thread.submit(torch.no_grad()(work))
        while not future.done():
            yield WAIT_SECONDS
        return future.result()

    def _is_rolled_back(self, runner: Runner) -> Generator[Pause, None, bool]:
        return self._aside(lambda: self._wanted.is_rolled_back(runner.releases))

    def _follow_rollbacks(self) -> Iterator[Pause]:
        """Without waiting for the gate, since what was rolled back may be doing harm."""
        live = self.live
        if (yield from self._is_rolled_back(live)) and live is self.live:
            self.live, self._considered = self._plain, numbers_of({})
            self.rollbacks += 1
            yield from self._record({}, "live", "A release was rolled back.")

    def _update(self) -> Iterator[Pause]:
        wanted = yield from self._aside(self._wanted.releases)
        if numbers_of(wanted) == self._considered:
            return
        self._considered = numbers_of(wanted)
        changed = [op for op in wanted if (op, wanted[op].number) not in _by_op(self.live.releases)]
        # One release that fails must not hold back the others.
        if changed and not (yield from self._try(wanted)) and len(changed) > 1:
            for op in changed:
                yield from self._try({**self.live.releases, op: wanted[op]})

    def _try(self, releases: Releases) -> Generator[Pause, None, bool]:
        """False if they are refused."""
        self._note(f"Checking {_listed(releases)} in the whole model...")
        traffic = yield from self._aside(lambda: stored_traffic(self._database, self._geometry))
        mix = main_shapes(self._geometry, traffic)
        try:
            released, runner = yield from self._aside(lambda: self._rehearsed(releases))
            yield from runner.capture()
            reason = (yield from self._gate.disagreement(runner, mix)) or (
                yield from self._gate.slowness(runner, self.live, mix)
            )
        except Exception as error:  # of a kernel's, which may be anything
            yield from self._record(releases, "refused", f"They could not run: {summary(error)}.")
            return False
        unused = _UNUSED.format(", ".join(released.unused)) if released.unused else ""
        if reason:
            yield from self._record(releases, "refused", reason + unused)
        elif not (yield from self._is_rolled_back(runner)):
            released.trust()
            self.live = runner
            gain = f"The logits agree, and a step is {runner.speedup:.2f}× as fast as without them."
            yield from self._record(releases, "live", gain + unused)
        return not reason

    def _rehearsed(self, releases: Releases) -> tuple[Released, Runner]:
        released = Released(self.eager, releases)
        (runner := Runner(self._network, released.ops, releases)).rehearse()
        self._gate.prepare()
        return released, runner

    def _record(self, releases: Releases, outcome: Outcome, reason: str) -> Iterator[Pause]:
        deployment = Deployment(
            endpoint=self._geometry.name,
            device_kind=self._geometry.device.kind,
            releases=dict(numbers_of(releases)),
            outcome=outcome,
            reason=reason,
            speedup=self.live.speedup if outcome == "live" else None,
        )
        self._note(f"{outcome.capitalize()}: {_listed(releases)}. {reason}")
        yield from self._aside(lambda: add_deployment(self._database, deployment))


def _listed(releases: Releases) -> str:
    return ", ".join(f"{op} {number}" for op, number in _by_op(releases)) or "no release"


def _by_op(releases: Releases) -> list[tuple[str, int]]:
    return [(op, release.number) for op, release in releases.items()]
