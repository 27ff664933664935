"""Calls code on zeros of a release's shapes, so that `apply` can tell at once what it swapped.

Real tensors are used, since a fake one that the code keeps in a cache would break the model.
"""

import inspect
import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice, permutations

import torch

from warpsmith.context.axes import is_whole, size_of
from warpsmith.shipping.swapping.part import Part, kind_of, sizes_among
from warpsmith.shipping.swapping.skipping import is_plain
from warpsmith.shipping.swapping.stand_in import StandIn
from warpsmith.tracing.undo import Undo

MOST_PLACINGS = 4  # of the weights among a release's inputs
MOST_ORDERS = 24  # of the other inputs; those of four arguments
LARGEST = 1 << 24  # elements; a larger guess is left to the model's first call

Guess = tuple[tuple[tuple[int, ...], torch.dtype], ...]


def placings(part: Part, weights: Sequence[torch.Tensor]) -> Iterator[tuple[int, ...]]:
    """The inputs that the weights could be, by their shapes. References list weights last."""

    def longer(begun: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        pairs = [(part.inputs[n].axes, x.shape) for n, x in zip(begun, weights, strict=False)]
        if sizes_among(pairs) is None:
            return
        if len(begun) == len(weights):
            yield begun
            return
        for n in reversed(range(len(part.inputs))):
            if n not in begun:
                yield from longer((*begun, n))

    return longer(()) if len(weights) < len(part.inputs) else iter(())


def try_out(stand_in: StandIn, weights: Sequence[torch.Tensor], device: torch.device) -> None:
    device = weights[0].device if weights else device
    with torch.no_grad():
        if device.type not in ("cpu", "cuda") or not stand_in.may_skip_python():
            return
        if not all(map(is_plain, stand_in.surroundings.tensors())):
            return
        told: dict[Guess, bool] = {}
        for part in stand_in.parts:
            if part.release.device.kind != kind_of(device):
                part.objection = f"It is for {part.release.device.kind}, not {kind_of(device)}."
                continue
            is_known = False
            for guess in _guesses(part, weights):
                if stand_in.place not in part.places and guess not in told:
                    told[guess] = _call(stand_in, guess, device)
                is_known |= told.get(guess, False)
            # A recording of it would hide that call from the stand-ins inside it.
            if is_known and part not in stand_in.resembled:
                stand_in.ruled_out.add(part)


def _guesses(part: Part, weights: Sequence[torch.Tensor]) -> Iterator[Guess]:
    lowest = {axis: low for axis, (low, _) in part.rules[0].ranges.items()}
    axes = [each.axes for each in part.inputs]
    for placing in islice(placings(part, weights), MOST_PLACINGS):
        known = sizes_among([(axes[n], x.shape) for n, x in zip(placing, weights, strict=True)])
        sizes = lowest | (known or {})
        # A model in another dtype is tried in that, so that the report can name the difference.
        dtypes = {part.inputs[n].dtype: x.dtype for n, x in zip(placing, weights, strict=True)}
        if is_whole(axes, sizes):
            arguments = [
                (
                    tuple(size_of(a, sizes) for a in x.axes),
                    dtypes.get(x.dtype, getattr(torch, x.dtype)),
                )
                for n, x in enumerate(part.inputs)
                if n not in placing
            ]
            if all(math.prod(shape) <= LARGEST for shape, _ in arguments):
                yield from islice(permutations(arguments), MOST_ORDERS)


def _call(stand_in: StandIn, guess: Guess, device: torch.device) -> bool:
    """Whether that showed what the code does, with no further argument that could change it."""
    signature = inspect.signature(stand_in.function)
    try:
        given = signature.bind(*guess).arguments
    except TypeError:
        return False
    arguments = tuple(torch.zeros(shape, dtype=dtype, device=device) for shape, dtype in guess)
    restore, undo = stand_in.surroundings.saved(), Undo(stand_in.surroundings.tensors())
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng([device] * (device.type == "cuda")),
        ):
            stand_in.record(arguments, {}, undo)
    except Exception:  # it may want other arguments
        return False
    finally:
        undo.restore()
        restore()
    return len(given) == len(signature.parameters)
