"""Times the steps of two runners in turns. It pauses often, so that requests are served between."""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import torch

from warpsmith.evaluators.device import DeviceType
from warpsmith.evaluators.evaluation import WINNING_MARGIN
from warpsmith.evaluators.lead import ROUNDS, least_speedup
from warpsmith.evaluators.memory import wait_for
from warpsmith.serving.engine.batch import Batch
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.runner import Runner
from warpsmith.serving.engine.shapes import PAGE, Shape

TYPICAL_FILL = 0.75  # of a page table, whose widths double
# A first call pays for the caches that the work before it has emptied. A long one hardly notices.
CALLS, LONG_SECONDS = 3, 0.05


class Lead(NamedTuple):
    speedup: float
    lower_bound: float

    @classmethod
    def of(cls, ratios: Sequence[float]) -> "Lead":
        return cls(geometric_mean(ratios), least_speedup(ratios))

    @property
    def is_a_gain(self) -> bool:
        return self.lower_bound > WINNING_MARGIN

    @property
    def is_a_loss(self) -> bool:
        """It needs no proof, or a noisy machine would let any loss through."""
        return self.speedup < 1 / WINNING_MARGIN


class Leads(NamedTuple):
    plain: Lead
    with_top_p: Lead


def race(
    runner: Runner,
    other: Runner,
    mix: Mapping[Shape, int],
    top_p_inputs: Callable[[int], Sequence[torch.Tensor]],
) -> Generator[None, None, Leads]:
    """On steps in the proportions of the mix."""
    pairs = [{(op, r.number) for op, r in each.releases.items()} for each in (runner, other)]
    differing = {op for op, _ in pairs[0] ^ pairs[1]}
    geometry, ratios = runner.network.geometry, []

    def in_turns(seconds: Callable[[Runner], float], differs: bool, order: int) -> np.ndarray:
        if not differs:  # the same code gets the same time, so that no noise can decide
            return np.full(2, seconds(other))
        return np.array([seconds(each) for each in (runner, other)[::order]][::order])

    for number in range(len(ROUNDS)):
        steps, top_p, order = np.zeros(2), np.zeros(2), -1 if number % 2 else 1
        for shape, count in mix.items():
            timer = partial(step_seconds, typical_batch(geometry, shape))
            steps += count * in_turns(timer, bool(differing - {"top_p"}), order)
            yield
            inputs = top_p_inputs(shape.rows if shape.phase == "decode" else 1)
            top_p += count * in_turns(partial(top_p_seconds, inputs), "top_p" in differing, order)
            yield
        ratios.append([float(theirs / ours) for ours, theirs in (steps, steps + top_p)])
    return Leads(*map(Lead.of, zip(*ratios, strict=True)))


def typical_batch(geometry: Geometry, shape: Shape) -> Batch:
    """It reads whatever the requests' pages hold, and writes to none of them."""
    rows, (spare, *pages) = shape.rows, geometry.gate_pages
    if shape.phase == "prefill":
        return Batch.of(shape, [0] * rows, range(rows), np.array([pages]), spare)
    position = min(int(TYPICAL_FILL * shape.slots * PAGE), geometry.max_context - 1)
    tables = np.arange(rows * shape.slots).reshape(rows, -1) % geometry.pages
    tables[:, position // PAGE] = spare
    return Batch.of(shape, [0] * rows, [position] * rows, tables, spare)


def step_seconds(batch: Batch, runner: Runner) -> float:
    return _seconds(partial(runner.logits, batch), runner.network.geometry.device.type)


def top_p_seconds(inputs: Sequence[torch.Tensor], runner: Runner) -> float:
    return _seconds(partial(runner.ops.top_p, *inputs), runner.network.geometry.device.type)


def _seconds(call: Callable[[], object], device: DeviceType) -> float:
    def now() -> float:
        wait_for(device)
        return time.perf_counter()

    times: list[float] = []
    while len(times) < CALLS and sum(times) < LONG_SECONDS:
        start = now()
        call()
        times.append(now() - start)
    return median(times)
