"""One output's true values, and how far from them an honest kernel may be.

An error is measured in units of |true value| + the root mean square of its row, so the tolerance
scales with the output, and a value that is small only through cancellation is not held to more
digits than it has.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch

from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.memory import CHUNK_ELEMENTS, chunks

FP32_EPSILON = torch.finfo(torch.float32).eps
ULPS_EACH = 2.0  # four roundings to the output's dtype, all in one direction
ULPS_OVERALL = 0.4  # about four times the mean effect of one rounding
REORDERED = 10  # a sequential fp32 sum has about 5 times the error of a blocked one
COARSE, COARSE_SLACK = 3, 1e-4  # no order of summation multiplies errors far above fp32's
TOUCHY = 30  # one draw in a hundred falls short of the usual by more
UNSTABLE = 0.25  # with more room than this, half of the true value would pass
CANCELLING = 4  # epsilons of an output's usual size, as in tanh(x) = 2 * sigmoid(2 * x) - 1
LEAST_MASK = 9e3  # -1e4 in bf16, the mildest stand-in for minus infinity
MOST = 0.75  # well over the half that a ReLU sets to zero
FEW = 32  # fewer values than this do not show the scale of their output
NEAR_MISS = 2  # times the tolerance; a wrong index is off by the whole scale


@dataclass(frozen=True)
class Errors:
    largest: float
    overall: float
    """The root mean square."""


@dataclass(frozen=True)
class Leeway:
    epsilon: float = 0.0
    """Of the lowest precision that the constraints allow."""
    fixed_tolerance: float | None = None
    usual_size: float = 0.0
    """Of this output on typical inputs."""
    forgive: Callable[[torch.Tensor], torch.Tensor] | None = None
    """Takes out of an output the choices that are as right as the truth's."""


def summing_error(inputs: Sequence[torch.Tensor], epsilon: float) -> float:
    longest_sum = max(max(x.shape, default=1) for x in inputs)
    return epsilon * (8 + math.sqrt(longest_sum))


class Expected:
    def __init__(
        self,
        truth: torch.Tensor,
        reference: torch.Tensor,
        nudged: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        leeway: Leeway,
    ) -> None:
        """`nudged` are truths for inputs that moved by one rounding, in the precision allowed."""
        self.shape, self.dtype = reference.shape, reference.dtype
        self.truth = truth
        self.tolerance = Errors(0, 0)
        self.is_well_conditioned = True
        """False where the reference overflows, or is too unstable to tell right from wrong."""
        self.is_touchy = False
        """Whether the effect of a nudge is a good part of the tolerance."""
        self._forgive = leeway.forgive
        if not self.dtype.is_floating_point:
            self.truth = reference.contiguous()
            return
        if self._forgive:
            reference, *nudged = map(self._forgive, (reference, *nudged))
        kind = torch.finfo(self.dtype)
        arithmetic = min(kind.eps, FP32_EPSILON)
        # Flushing fp32 subnormals to zero is what fast exponentials do.
        self._absolute = max(kind.tiny * kind.eps, min(kind.tiny, torch.finfo(torch.float32).tiny))
        self._absolute += CANCELLING * arithmetic * leeway.usual_size
        if truth.numel() < FEW or not truth.any():
            self._absolute += 8 * arithmetic * _largest_finite(inputs)
        self._mask = _finite_mask(truth, nudged)
        summing, fixed_tolerance = summing_error(inputs, arithmetic), leeway.fixed_tolerance
        noises = [self._errors(reference, forgiven=kind.eps / 2), *map(self._errors, nudged)]
        epsilon = max(kind.eps, leeway.epsilon)
        each = ULPS_EACH * epsilon + 2 * summing + _room(max(n.largest for n in noises))
        overall = ULPS_OVERALL * epsilon + summing + _room(max(n.overall for n in noises))
        self.tolerance = Errors(each, overall + each / math.sqrt(max(1, truth.numel())))
        self.is_well_conditioned = overall < UNSTABLE
        moved = max((noise.largest for noise in noises[1:]), default=0.0)
        self.is_touchy = TOUCHY * moved > ULPS_EACH * epsilon + 2 * summing
        if fixed_tolerance:
            self.tolerance = Errors(fixed_tolerance, fixed_tolerance)
            self.is_well_conditioned = self._errors(reference).largest <= fixed_tolerance

    def usual_size(self) -> float:
        """Of its values, up to 1."""
        if not self.dtype.is_floating_point:
            return 0.0
        return min(1.0, _size(chunks(self.truth)[0]).mean().nan_to_num().item())

    def vanishes(self) -> bool:
        """Whether zeros would pass for most of its values."""
        if not (self.dtype.is_floating_point and self.truth.numel()):
            return False
        size = _size(chunks(self.truth)[0])
        unseen = self._absolute + FP32_EPSILON * size.square().mean().sqrt()
        return (size <= unseen).double().mean().item() > MOST

    def check(self, output: torch.Tensor) -> float:
        """The error as a share of the tolerance. Raises Failure when that is over 1."""
        if self._forgive:
            output = self._forgive(output)
        errors, allowed = self._errors(output), self.tolerance
        if errors.largest > allowed.largest:
            raise Failure(Verdict.INCORRECT, self._describe_worst(output))
        if errors.overall > allowed.overall:
            raise Failure(
                Verdict.INCORRECT,
                f"the values are off by {errors.overall:.2g} of their scale on average, and "
                f"{allowed.overall:.2g} is allowed. Look for a wrong constant or a narrow dtype",
            )
        if not errors.largest:
            return 0.0
        return max(errors.largest / allowed.largest, errors.overall / allowed.overall)

    def _errors(self, output: torch.Tensor, forgiven: float = 0.0) -> Errors:
        largest = squares = 0.0
        for errors in self._chunks(output, forgiven):
            largest = max(largest, errors.max().item())
            squares += errors.square().sum().item()
        return Errors(largest, math.sqrt(squares / max(1, output.numel())))

    def _chunks(self, output: torch.Tensor, forgiven: float = 0.0) -> Iterator[torch.Tensor]:
        """Each element's error, a few rows at a time so that large outputs fit in memory."""
        if not output.numel():
            return
        long_rows = output.ndim and output.shape[-1] >= FEW
        width = output.shape[-1] if long_rows else output.numel()
        step = max(1, CHUNK_ELEMENTS // width)
        parts = (tensor.reshape(-1, width).split(step) for tensor in (output, self.truth))
        for rows, true_rows in zip(*parts, strict=True):
            columns = [each.split(CHUNK_ELEMENTS, 1) for each in (rows, true_rows)]
            if not self.dtype.is_floating_point:
                yield from ((got != true).double() for got, true in zip(*columns, strict=True))
                continue
            squares = sum(map(self._squares, columns[1]))
            for got, true in zip(*columns, strict=True):
                got, size = got.double(), _size(true)
                unit = (size + (squares / width) ** 0.5).clamp_(min=self._absolute)
                gap = ((got - true).abs_() - self._absolute).sub_(size, alpha=forgiven)
                errors = gap.clamp_(min=0).div_(unit).nan_to_num_(math.inf, math.inf)
                yield errors.masked_fill_((got == true) | (got.isnan() & true.isnan()), 0)

    def _squares(self, rows: torch.Tensor) -> torch.Tensor:
        size = (
            _size(rows) if self._mask is None else _size(rows).masked_fill_(rows == self._mask, 0)
        )
        return size.square_().sum(1, keepdim=True)

    def _describe_worst(self, output: torch.Tensor) -> str:
        worst, place, offset = -1.0, 0, 0
        masks = []
        for errors in self._chunks(output):
            masks.append((errors > self.tolerance.largest).view(-1))
            if errors.max().item() > worst:
                worst, place = errors.max().item(), offset + int(errors.argmax())
            offset += errors.numel()
        wrong = torch.cat(masks).view(self.shape or (1,))
        index = [int(i) for i in torch.unravel_index(torch.tensor(place), wrong.shape)]
        got, true = (tensor.reshape(-1)[place].item() for tensor in (output, self.truth))
        count = sum(int(mask.count_nonzero()) for mask in masks)
        spread = "everywhere" if 2 * count > output.numel() else "scattered"
        text = (
            f"{count:,} of {output.numel():,} values are wrong, {_whereabouts(wrong) or spread}. "
            f"The worst, at {index}, is {got:.6g} and should be {true:.6g}"
        )
        if math.isfinite(worst) and self.tolerance.largest:
            text += f" (off by {worst:.2g} of its scale; {self.tolerance.largest:.2g} is allowed)"
            if worst < NEAR_MISS * self.tolerance.largest:
                text += ". So near a miss suggests a step that rounds too much, not a wrong index"
        return text


def _whereabouts(wrong: torch.Tensor) -> str:
    """The part of each axis that holds the wrong elements, where that is not the whole axis."""
    nouns = [("index", "indices", f" of axis {n}") for n in range(wrong.ndim - 2)]
    nouns += [("row", "rows", ""), ("column", "columns", "")]
    parts = []
    for axis, (one, many, of) in enumerate(
        nouns if wrong.ndim > 1 else [("element", "elements", "")]
    ):
        size = wrong.shape[axis]
        others = [other for other in range(wrong.ndim) if other != axis]
        hit = (wrong.any(others) if others else wrong).nonzero()
        first, last = int(hit[0]), int(hit[-1])
        if len(hit) == size or last - first + 1 != len(hit):
            continue
        if first == last:
            edge = {0: " (the first)", size - 1: " (the last)"}.get(first, "")
            parts.append(f"{one} {first}{edge}{of}")
        elif last == size - 1 or first == 0:
            parts.append(f"the {'last' if first else 'first'} {len(hit)} {many}{of}")
        else:
            parts.append(f"{many} {first} to {last}{of}")
    return "all in " + " and ".join(parts) if parts else ""


def _size(true: torch.Tensor) -> torch.Tensor:
    return true.abs().double().nan_to_num_(0, 0)


def _finite_mask(truth: torch.Tensor, nudged: Sequence[torch.Tensor]) -> float | None:
    """A stand-in for minus infinity, which no input moves. It says nothing of its row's scale."""
    if not (nudged and truth.numel()):
        return None
    sample, moved = chunks(truth)[0].nan_to_num(0, 0, 0), chunks(nudged[0])[0]
    lowest = sample.min().item()
    is_mask = lowest < -LEAST_MASK and bool((moved[sample == lowest] == lowest).all())
    return lowest if is_mask and (sample == lowest).sum() > 1 else None


def _room(noise: float) -> float:
    return min(REORDERED * noise, COARSE * noise + COARSE_SLACK)


def _largest_finite(inputs: Sequence[torch.Tensor]) -> float:
    parts = (part for x in inputs if x.is_floating_point() for part in chunks(x))
    return max((x.float().abs().nan_to_num(0, 0).max().item() for x in parts), default=0.0)
