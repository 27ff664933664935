"""Whether a set of releases may go live: the whole model must agree, and be faster.

Its methods pause after each step that they run, so that requests are served in between.
"""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence

import numpy as np
import torch

from warpsmith.errors import Unsupported
from warpsmith.serving.engine.batch import Batch
from warpsmith.serving.engine.race import Leads, race
from warpsmith.serving.engine.runner import Runner
from warpsmith.serving.engine.shapes import PAGE, Shape

ERROR_MULTIPLE = 3  # of what PyTorch's own ops differ by, in another order and on padded shapes
LEAST_ULPS = 16  # for a small model, where they may not differ at all
# Rounding stays far under these, and a wrong formula is far above them.
MOST_PLAIN_ERROR = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.2}
NUCLEUS, MOST_MOVED_MASS = 0.9, 0.02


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
        self._usual: dict[tuple[Shape, ...], float] = {}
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
        """On a GPU, in every graph. A CPU takes the mix, and each size of batch and chunk."""
        shapes = self._geometry.shapes
        chosen = tuple(
            shapes.graphed()
            if self._network.device.type == "cuda"
            else (s for s in shapes.distinct() if s in mix or s.slots <= shapes.widths[0])
        )
        if chosen not in self._usual:
            self._usual[chosen], _ = yield from self._worst(self._plain, chosen)
        usual, (error, shape) = self._usual[chosen], (yield from self._worst(runner, chosen))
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

    def slowness(
        self, runner: Runner, live: Runner, mix: Mapping[Shape, int]
    ) -> Generator[None, None, str]:
        """The gain that counts is that of a step without top-p, which most requests do not use."""
        leads = yield from race(runner, self._plain, mix, self._top_p_inputs)
        runner.speedup = leads.plain.speedup
        if any(each.is_a_loss for each in leads) or not any(each.is_a_gain for each in leads):
            return f"There is no clear gain: {_told(leads, 'without them')}."
        if live is not self._plain:
            leads = yield from race(runner, live, mix, self._top_p_inputs)
            if any(each.is_a_loss for each in leads):
                return f"They are slower: {_told(leads, 'with the live ones')}."
        return ""

    def _by_transformers(self, tokens: int) -> torch.Tensor:
        ids = self._probe[None, :tokens].to(self._network.device)
        logits: torch.Tensor = self._network.model(ids, use_cache=False).logits[0]
        return logits

    def _worst(
        self, runner: Runner, shapes: Sequence[Shape]
    ) -> Generator[None, None, tuple[float, Shape]]:
        errors = []
        for error in self._errors(runner, shapes):
            errors.append(error)
            yield
        return max(zip(errors, shapes, strict=True))

    def _errors(self, runner: Runner, shapes: Sequence[Shape]) -> Iterator[float]:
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
        inputs = self._top_p_inputs(rows)
        ours, theirs = (each.ops.top_p(*inputs) for each in (runner, self._plain))
        return float((ours - theirs).abs().sum(-1).max().nan_to_num(2) / 2)

    def _top_p_inputs(self, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self._expected[torch.arange(rows) % len(self._expected)].float()
        return logits, logits.new_full((rows,), NUCLEUS)


def _told(leads: Leads, other: str) -> str:
    (plain, least), (with_top_p, _) = leads
    return (
        f"a step is {plain:.2f}× as fast as {other} (at least {least:.2f}×), "
        f"and {with_top_p:.2f}× with top-p"
    )


def _centred(logits: torch.Tensor) -> torch.Tensor:
    """What all of a row's logits have in common changes no probability."""
    return logits.float() - logits.float().mean(-1, keepdim=True)
