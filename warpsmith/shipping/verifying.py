"""Compares a function with its reference in fp64. Exported tests embed this.

An error is measured in units of |true value| + the root mean square of its row.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

FP32_EPSILON, TF32_EPSILON = 2**-23, 2**-10
MARGIN = 2  # over the judge's tolerance, which comes from more draws than a test can afford
UNSTABLE = 0.25  # with more room than this, half of the true value would pass
FEW = 32  # fewer values than this do not show the scale of their output
NUDGES = (1e4, -1e4, 1.7e4, -1.7e4)
CHUNK_ELEMENTS = 1 << 24
SELECTING = ("argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median")

Tensors = list[torch.Tensor]


class NoAnswer(Exception):
    """The reference itself has no sound answer for these inputs."""


class _InFp64(TorchDispatchMode):
    """Promotes the casts inside too, or a reference that calls .float() would show no error."""

    def __init__(self) -> None:
        super().__init__()
        self.convolves = False
        self.selections: list[tuple[torch.Tensor, int]] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.aten.view.dtype:  # this reinterprets bits, and is no cast
            return func(*args, **(kwargs or {}))
        args, named = tree_map(_promoted, (args, kwargs or {}))
        name = func.overloadpacket.__name__
        self.convolves |= name == "convolution"
        if name in SELECTING:
            given = {each.name: each.default_value for each in func._schema.arguments}
            given |= dict(zip(given, args, strict=False)) | named
            if "dim" in given and not given.get("stable") and args[0].ndim:
                values = args[0].flatten() if given["dim"] is None else args[0]
                self.selections.append((values.clone(), given["dim"] or 0))
        return tree_map(_promoted, func(*args, **named))


@dataclass(frozen=True)
class Verifier:
    reference: Callable[..., Any]
    mutated: tuple[int, ...]
    tolerance: float | None
    """A fixed one. Otherwise it follows the reference's own error."""
    epsilon: float
    """Of the lowest precision that a kernel may compute in."""
    truth: Callable[..., Any] | None = None
    nearest: Callable[..., torch.Tensor] | None = None

    @torch.no_grad()
    def verify(
        self, run: Callable[..., Any], copies: Callable[[], Tensors], is_tiny: bool = False
    ) -> None:
        """Each call of `copies` gives the same inputs anew."""
        inputs, passed, mode = copies(), copies(), _InFp64()
        result, theirs = self._answer(self.reference, copies())
        given, ours = self._answer(run, passed)
        assert type(given) is type(result), f"it returns a {type(given).__name__}"
        assert list(map(_form, ours)) == list(map(_form, theirs))
        for n, (before, after) in enumerate(zip(inputs, passed, strict=True)):
            assert n in self.mutated or _same_bits(before, after), f"it changes input {n}"
        truths = self._true(inputs, mode)
        # PyTorch allows TF32 in a GPU's convolutions, and so does the judge.
        size = max(self.epsilon, TF32_EPSILON * (mode.convolves and inputs[0].is_cuda))
        size = max(size, FP32_EPSILON * (1 if all(map(torch.is_floating_point, theirs)) else 32))
        is_small = sum(x.numel() for x in (*inputs, *theirs)) < CHUNK_ELEMENTS
        keys = NUDGES if is_small else NUDGES[:2]
        nudged = [self._true([_nudged(x, size, key) for x in inputs], _InFp64()) for key in keys]
        for n, (y, true, *honest) in enumerate(zip(ours, truths, theirs, *nudged, strict=True)):
            if y.is_floating_point():
                self._compare(f"output {n}", y, true, honest, inputs, is_tiny)
                continue
            slack = 2 * (self.epsilon + max(map(_epsilon, inputs)) + _summing(inputs))
            is_tie = [_ties(y, honest[0], *each, slack) for each in mode.selections]
            low, high = torch.stack([each.long() for each in (true, *honest)]).aminmax(dim=0)
            is_right = torch.stack([(low <= y.long()) & (y.long() <= high), *is_tie]).any(0)
            assert is_right.all(), f"{int((~is_right).sum())} values of output {n} are wrong"

    @torch.no_grad()
    def require_an_answer(self, inputs: Tensors) -> None:
        """For harsh values, which may lie outside the reference's domain."""
        try:
            outputs = self._answer(self.reference, inputs)[1]
        except Exception as error:
            raise NoAnswer(f"on these inputs the reference raises {error!r}") from error
        if any(y.float().isnan().any() for y in outputs):
            raise NoAnswer("these inputs are outside the reference's domain")

    def _answer(self, function: Callable[..., Any], inputs: Tensors) -> tuple[Any, Tensors]:
        """What it returns, and the tensors of that with the inputs that it may change."""
        result = function(*inputs)
        returned = [y for y in tree_leaves(result) if y is not None]
        return result, returned + [inputs[n] for n in self.mutated]

    def _true(self, inputs: Tensors, mode: _InFp64) -> Tensors:
        wide = [x.to(_promoted(x.dtype), copy=True) for x in inputs]
        with nullcontext() if self.truth else mode:
            return self._answer(self.truth or self.reference, wide)[1]

    def _compare(
        self,
        name: str,
        y: torch.Tensor,
        true: torch.Tensor,
        honest: Tensors,
        inputs: Tensors,
        is_tiny: bool,
    ) -> None:
        """`honest` are the reference's output, and truths for inputs that moved by a rounding."""
        kind = torch.finfo(y.dtype)
        arithmetic, epsilon = min(kind.eps, FP32_EPSILON), max(kind.eps, self.epsilon)
        unseen = max(kind.tiny * kind.eps, min(kind.tiny, torch.finfo(torch.float32).tiny))
        # Tiny inputs hide an output's usual size, and 2 * sigmoid(2 * x) - 1 is still a tanh.
        usual = 1 if is_tiny else min(1, _size(true).mean().nan_to_num().item())
        unseen += 4 * arithmetic * usual
        if true.numel() < FEW or not true.any():
            largest = [_size(x).max().item() for x in inputs if x.is_floating_point()]
            unseen += 8 * arithmetic * max(largest, default=0)

        def errors(output: torch.Tensor) -> tuple[float, float]:
            right = true
            if self.nearest:
                right = self.nearest(*map(_promoted, (output, *inputs)))
            return _errors(output, right, unseen)

        noise = [max(each) for each in zip(*map(errors, honest), strict=True)]
        room = [min(10 * each, 3 * each + 1e-4) for each in noise]  # for another order of sums
        each = MARGIN * (2 * epsilon + 2 * _summing(inputs) + room[0])
        overall = MARGIN * (0.4 * epsilon + _summing(inputs) + room[1])
        if errors(honest[0])[0] > self.tolerance if self.tolerance else overall > 2 * UNSTABLE:
            raise NoAnswer("on these inputs the reference disagrees with itself in fp64")
        overall += each / math.sqrt(max(1, y.numel()))
        each, overall = self.tolerance or each, self.tolerance or overall
        worst, mean = errors(y)
        assert worst <= each, f"{name} is off by up to {worst:.2g} of its scale, over {each:.2g}"
        assert mean <= overall, f"{name} is off by {mean:.2g} on average, over {overall:.2g}"


def _errors(y: torch.Tensor, true: torch.Tensor, unseen: float) -> tuple[float, float]:
    """The largest, and the root mean square."""
    if not y.numel():
        return 0.0, 0.0
    width = y.shape[-1] if y.ndim and y.shape[-1] >= FEW else y.numel()
    parts = (x.reshape(-1, width).split(max(1, CHUNK_ELEMENTS // width)) for x in (y, true))
    largest = squares = 0.0
    for part, right in zip(*parts, strict=True):
        got, size = part.double(), _size(right)
        unit = (size + size.square().mean(1, keepdim=True).sqrt()).clamp(min=unseen)
        errors = (((got - right).abs() - unseen).clamp(min=0) / unit).nan_to_num(math.inf, math.inf)
        errors.masked_fill_((got == right) | (got.isnan() & right.isnan()), 0)
        largest, squares = max(largest, errors.max().item()), squares + errors.square().sum().item()
    return largest, math.sqrt(squares / y.numel())


def _ties(
    ours: torch.Tensor, theirs: torch.Tensor, values: torch.Tensor, axis: int, slack: float
) -> torch.Tensor:
    """Where an index from argmax, topk or sort points at a value as good as the reference's."""
    shape, length = list(values.shape), values.shape[axis]
    shape[axis] = -1
    both = torch.stack([ours.long(), theirs.long()])
    if ours.numel() * length % values.numel() or not ((both >= 0) & (both < length)).all():
        return torch.zeros_like(ours, dtype=torch.bool)
    chosen, wanted = (each.reshape(shape) for each in both)
    a, b = values.gather(axis, chosen), values.gather(axis, wanted)
    unit = _size(b) + _size(values).square().mean(axis, keepdim=True).sqrt()
    repeats = (chosen.sort(axis).values.diff(dim=axis) == 0).any(axis, keepdim=True)
    is_close = (a == b) | (values.is_floating_point() & ((a - b).abs() <= slack * unit))
    return torch.reshape(is_close & ~repeats, ours.shape)


def _nudged(x: torch.Tensor, size: float, key: float) -> torch.Tensor:
    """By a function of each value, so that ties stay ties. A reference may test for round ones."""
    if not x.is_floating_point():
        return x
    x = x.double()
    stays = ((2 * x).frac() == 0) & (x.abs() <= 256) | (x.abs() >= 9e3)  # or for a mask
    return x.where(stays, x * (1 + size / 2 * (key * x).sin()))


def _promoted(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.double()
    return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value


def _size(x: torch.Tensor) -> torch.Tensor:
    return x.double().abs().nan_to_num(0, 0)


def _epsilon(x: torch.Tensor) -> float:
    return torch.finfo(x.dtype).eps if x.is_floating_point() else 0


def _summing(inputs: Sequence[torch.Tensor]) -> float:
    return FP32_EPSILON * (8 + math.sqrt(max(max(x.shape, default=1) for x in inputs)))


def _form(y: torch.Tensor) -> str:
    return f"{y.dtype} {list(y.shape)} on {y.device.type}"


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    first, second = (x.clone(memory_format=torch.contiguous_format).view(-1) for x in (a, b))
    return torch.equal(first.view(torch.uint8), second.view(torch.uint8))
