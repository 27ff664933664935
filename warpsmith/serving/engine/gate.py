"""Whether a set of releases may go live: the whole model must agree, and be faster.

Its methods pause after each step that they run, so that requests are served in between.
"""

import math
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
import torch

from warpsmith.errors import Unsupported
from warpsmith.evaluators.evaluation import WINNING_MARGIN
from warpsmith.evaluators.lead import T_99
from warpsmith.evaluators.memory import wait_for
from warpsmith.serving.engine.batch import Batch
from warpsmith.serving.engine.runner import Runner
from warpsmith.serving.engine.shapes import PAGE, Shape

ROUNDS = 8  # as T_99 assumes
ERROR_MULTIPLE = 3  # of what PyTorch's own ops differ by, in another order and on padded shapes
LEAST_ULPS = 16  # for a small model, where they may not differ at all
# Rounding stays far under these, and a wrong formula is far above them.
MOST_PLAIN_ERROR = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.2}
NUCLEUS, MOST_MOVED_MASS = 0.9, 0.02
TYPICAL_FILL = 0.75  # of a page table, whose widths double


@dataclass(frozen=True)
class Lead:
    speedup: float
    doubt: float
    """The factor by which it may be off, with 99% confidence."""

    @classmethod
    def of(cls, ratios: Sequence[float]) -> "Lead":
        logs = list(map(math.log, ratios))
        return cls(math.exp(fmean(logs)), math.exp(T_99 * stdev(logs) / math.sqrt(len(logs))))

    @property
    def is_a_gain(self) -> bool:
        return self.speedup / self.doubt > WINNING_MARGIN

    @property
    def is_a_loss(self) -> bool:
        return self.speedup * self.doubt < 1 / WINNING_MARGIN


class Gate:
    def __init__(self, plain: Runner) -> None:
        """Refuses a model that the engine does not compute as Transformers does."""
        self._plain, self._network = plain, plain.network
        self._geometry = geometry = plain.network.geometry
        self._spare, *self._pages = geometry.gate_pages
        shapes, seeded = geometry.shapes, torch.Generator().manual_seed(0)
        self._probe = torch.randint(
            geometry.config.vocab_size, (shapes.chunks[-1],), generator=seeded
        )
        first = Shape("prefill", shapes.chunks[0], 0)
        self._expected = self._by_transformers(first.rows)
        error = max(self._errors(plain, [first, shapes.decode(1, first.rows)]))
        if not error <= MOST_PLAIN_ERROR[geometry.dtype]:
            raise Unsupported(
                f"The endpoint's logits for {geometry.settings.model} differ from Transformers' by "
                f"{error:.1%}. Try --dtype fp32; if that differs too, the model is not supported."
            )

    def prepare(self) -> None:
        """The slow part, which another thread may do."""
        if len(self._expected) < len(self._probe):
            self._expected = self._by_transformers(len(self._probe))

    def disagreement(self, runner: Runner, mix: Mapping[Shape, int]) -> Generator[None, None, str]:
        """On a GPU, at every shape. A CPU takes the mix, and each size of batch and chunk."""
        shapes, worst = self._geometry.shapes, []
        chosen = [
            each
            for each in shapes.every()
            if self._network.device.type == "cuda" or each in mix or each.slots <= shapes.widths[0]
        ]
        for each in (self._plain, runner):
            errors = []
            for error in self._errors(each, chosen):
                errors.append(error)
                yield
            worst.append(max(zip(errors, chosen, strict=True)))
        (usual, _), (error, shape) = worst
        allowed = ERROR_MULTIPLE * usual + LEAST_ULPS * torch.finfo(self._geometry.dtype).eps / 2
        if error > min(allowed, 2 * MOST_PLAIN_ERROR[self._geometry.dtype]):
            return (
                f"In {shape.phase} of {shape.rows} tokens, the logits differ from Transformers' by "
                f"{error:.2g}, and by {usual:.2g} at most without releases."
            )
        for rows in shapes.batches:
            if (moved := self._moved_mass(runner, rows)) > MOST_MOVED_MASS:
                return f"With {rows} rows, top-p moves {moved:.0%} of the probability."
            yield
        return ""

    def leads(
        self, runner: Runner, other: Runner, mix: Mapping[Shape, int]
    ) -> Generator[None, None, list[Lead]]:
        """Without top-p and with it, on steps in the proportions of the mix. The two take turns."""
        ratios = []
        for number in range(ROUNDS):
            seconds = {runner: np.zeros(2), other: np.zeros(2)}
            for shape, steps in mix.items():
                batch = self._typical(shape)
                for each in (runner, other)[:: -1 if number % 2 else 1]:
                    seconds[each] += steps * np.array(self._seconds(each, batch))
                yield
            ratios.append(seconds[other] / seconds[runner])
        return [Lead.of(column) for column in zip(*ratios, strict=True)]

    def _by_transformers(self, tokens: int) -> torch.Tensor:
        ids = self._probe[None, :tokens].to(self._network.device)
        logits: torch.Tensor = self._network.model(ids, use_cache=False).logits[0]
        return logits

    def _errors(self, runner: Runner, shapes: list[Shape]) -> Iterator[float]:
        """The prefills come first. Each row of a decoding step then repeats a token of those."""
        self._network.clear(self._geometry.gate_pages)
        known = 0
        for shape in shapes:
            if shape.phase == "prefill":
                positions, known = list(range(shape.rows)), shape.rows
            else:
                end = min(known, shape.slots * PAGE)
                positions = [end - 1 - row * end // shape.rows for row in range(shape.rows)]
            tables = np.tile(self._pages, (shape.rows if shape.phase == "decode" else 1, 1))
            batch = Batch.of(shape, self._probe[positions].tolist(), positions, tables, self._spare)
            wanted = positions if shape.phase == "decode" else positions[-1:]
            ours, theirs = (_centred(x) for x in (runner.logits(batch), self._expected[wanted]))
            yield float(((ours - theirs).norm() / theirs.norm()).nan_to_num(math.inf, math.inf))

    def _moved_mass(self, runner: Runner, rows: int) -> float:
        logits = self._expected[torch.arange(rows) % len(self._expected)].float()
        p = logits.new_full((rows,), NUCLEUS)
        ours, theirs = (each.ops.top_p(logits, p) for each in (runner, self._plain))
        return float((ours - theirs).abs().sum(-1).max().nan_to_num(2) / 2)

    def _typical(self, shape: Shape) -> Batch:
        """It reads whatever the requests' pages hold, and writes to none of them."""
        rows = shape.rows
        if shape.phase == "prefill":
            return Batch.of(shape, [0] * rows, range(rows), np.array([self._pages]), self._spare)
        position = min(int(TYPICAL_FILL * shape.slots * PAGE), self._geometry.max_context - 1)
        tables = np.arange(rows * shape.slots).reshape(rows, -1) % self._geometry.pages
        tables[:, position // PAGE] = self._spare
        return Batch.of(shape, [0] * rows, [position] * rows, tables, self._spare)

    def _seconds(self, runner: Runner, batch: Batch) -> tuple[float, float]:
        def now() -> float:
            wait_for(self._geometry.device.type)
            return time.perf_counter()

        start = now()
        logits = runner.logits(batch)
        middle = now()
        runner.ops.top_p(logits.float(), torch.full([len(logits)], NUCLEUS, device=logits.device))
        return middle - start, now() - start


def _centred(logits: torch.Tensor) -> torch.Tensor:
    """What all of a row's logits have in common changes no probability."""
    return logits.float() - logits.float().mean(-1, keepdim=True)
