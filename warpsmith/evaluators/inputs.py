"""Draws a context's inputs. Each family of values exposes one way of being wrong."""

import itertools
import secrets
from collections.abc import Callable

import torch

from warpsmith.context.axes import Sizes
from warpsmith.context.context import Context
from warpsmith.context.seeding import seeded_on
from warpsmith.context.tensor import Normal, Tensor
from warpsmith.evaluators.answer import blaming
from warpsmith.evaluators.binding import Variation
from warpsmith.evaluators.memory import chunks

TYPICAL = "typical"
SPECIAL = "special"
MASKED = "masked"  # whole rows of a special value
UNUSUAL = "unusual"  # typical values, but for those that a harness makes


def _uneven(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    for axis, size in enumerate(x.shape):
        exponents = torch.rand(size, device=x.device, generator=generator) * 2 - 1
        x = x * (10**exponents).view(size, *[1] * (x.ndim - axis - 1))
    return x


def _peaked(x: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """Along each axis, the lines take turns to have their highest or lowest value at an end."""
    peak = 3 * max(abs(each.item()) for each in x.aminmax())
    for axis in (axis for axis, size in enumerate(x.shape) if size > 3):
        for turn, (sign, end) in enumerate(itertools.product((1, -1), (-1, 0))):
            ends = x.select(axis, end)
            turns = torch.arange(ends.numel(), device=x.device).view(ends.shape) % 4
            ends += (turns == turn) * (sign * peak)
    return x


def _with_a_zero(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Two would tie, and an honest kernel may break a tie otherwise than the reference."""
    if x.numel() > 1:
        x.view(-1)[torch.randint(x.numel(), (1,), device=x.device, generator=generator)] = 0
    return x


_RESHAPINGS: dict[str, Callable[[torch.Tensor, torch.Generator], torch.Tensor]] = {
    "shifted": lambda x, _: 0.5 * x - 2.3,  # padding lanes that count as zeros show here
    "signed": lambda x, _: x,
    "large": lambda x, _: 60 * x,  # an exponential without its maximum overflows
    "tiny": lambda x, _: x / 1024,  # an epsilon starts to matter
    "very negative": lambda x, _: 256 * x - 30000,  # below finite stand-ins for minus infinity
    "uneven": _uneven,  # a statistic taken along the wrong axis no longer looks the same
    "peaked": _peaked,  # a maximum that misses the first or the last element changes
    "huge": lambda x, _: x * 2**17,  # beyond fp16's range
    "near one": lambda x, _: 1 + x / 256,  # a long product neither vanishes nor overflows
    "zero-holding": _with_a_zero,  # a reference may take it for padding
}


def families(context: Context, vanishes: bool = False) -> list[str]:
    """`vanishes` says that on typical inputs most of an output is too small to be checked."""
    tensors = context.inputs.values()
    reshaped = any(isinstance(tensor.values, Normal) for tensor in tensors)
    special = any(tensor.special for tensor in tensors)
    may_use_fp16 = context.constraints.precision == "float16" or any(
        x.dtype.is_floating_point and torch.finfo(x.dtype).max < 2**20 for x in tensors
    )
    # Normal inputs are signed as it is, but those that a problem makes are mostly positive.
    pointless = {"signed": not context.makes_inputs, "huge": may_use_fp16, "near one": not vanishes}
    names = [name for name in _RESHAPINGS if not pointless.get(name)]
    masked = any(map(_has_maskable_rows, tensors))
    return [TYPICAL, *(names if reshaped else ()), *[SPECIAL] * special, *[MASKED] * masked]


def _has_maskable_rows(tensor: Tensor) -> bool:
    return bool(tensor.special) and tensor.dtype.is_floating_point and len(tensor.axes) > 1


def secret_seed() -> int:
    return secrets.randbits(63)


def secret_generator(device: str) -> torch.Generator:
    return torch.Generator(device).manual_seed(secret_seed())


def draw_inputs(
    context: Context,
    sizes: Sizes,
    family: str,
    generator: torch.Generator,
    constants: int | dict[str, torch.Tensor],
) -> list[torch.Tensor]:
    """`constants` are those of an earlier draw, or a seed for new ones."""
    if isinstance(constants, int):
        constants = context.made_constants(constants)
    made = context.made_inputs(generator.device, secret_seed())
    given = {**_harnessed(context, sizes, family, generator.device), **constants}
    inputs = []
    for name, tensor in context.inputs.items():
        x = given.get(name)
        if x is None:
            x = _draw(tensor, sizes, family, generator, made.pop(name, None))
        inputs.append(x.to(generator.device, tensor.dtype).contiguous())
    return inputs


def _harnessed(
    context: Context, sizes: Sizes, family: str, device: torch.device
) -> dict[str, torch.Tensor]:
    if not context.harness.make_inputs:
        return {}
    with seeded_on(device, secret_seed()), blaming("make_inputs"):
        made = dict(context.harness.make_inputs(dict(sizes), family == TYPICAL))
        for name, x in made.items():
            if name not in context.inputs:
                raise ValueError(f"{name!r} is no input")
            if x.shape != (shape := context.inputs[name].shape(sizes)):
                raise ValueError(f"{name} is {list(x.shape)}, and must be {list(shape)}")
    return made


def _draw(
    tensor: Tensor, sizes: Sizes, family: str, generator: torch.Generator, made: torch.Tensor | None
) -> torch.Tensor:
    reshaped = family in _RESHAPINGS and isinstance(tensor.values, Normal)
    if made is not None and not (reshaped and _is_continuous(made)):
        return made
    dtype = tensor.dtype
    if dtype.is_floating_point and dtype != torch.float64:
        dtype = torch.float32  # the narrow types are slow to draw, or cannot be drawn at all
    x = torch.empty(tensor.shape(sizes), dtype=dtype, device=generator.device)
    tensor.values.fill(x, sizes, generator)
    if reshaped:
        x = _RESHAPINGS[family](x, generator)
    if made is not None:
        x = _in_the_image_of(made.to(x.device), x)
    if family == SPECIAL:
        for value in secrets.SystemRandom().sample(tensor.special, len(tensor.special)):
            x.masked_fill_(_scattered_and_leading(x, generator), value)
    if family == MASKED and _has_maskable_rows(tensor):
        for row, value in zip(
            x.flatten(0, -2)[: len(tensor.special)], tensor.special, strict=False
        ):
            row.fill_(value)
    return x


def _is_continuous(x: torch.Tensor) -> bool:
    """Labels and masks are whole numbers, even where their dtype is a float."""
    return any((part != part.round()).any() for part in chunks(x.contiguous()))


def variation_of(context: Context, tensor: Tensor, x: torch.Tensor) -> Variation:
    """One that keeps what a reference may rely on in the inputs that a problem makes."""
    # What a harness makes has a structure, as a page table does. Real numbers show theirs.
    if tensor.constant or (context.harness.make_inputs and not x.is_floating_point()):
        return "none"
    if not (context.makes_inputs or (context.harness.make_inputs and x.itemsize > 1)):
        return "rotated"
    if context.makes_inputs and x.is_floating_point() and _is_probabilities(x):
        return "rotated by rows"
    nonzero = sum(int(part.count_nonzero()) for part in chunks(x))
    if not _is_symmetric(x) and 4 * nonzero >= 3 * x.numel():
        return "rotated"
    return "scaled" if x.is_floating_point() and _is_continuous(x) else "none"


def _is_probabilities(x: torch.Tensor) -> bool:
    return bool(x.ndim and x.shape[-1] > 1 and x.min() >= 0 and (x.sum(-1) - 1).abs().max() < 1e-2)


def _is_symmetric(x: torch.Tensor) -> bool:
    return x.ndim > 1 and x.shape[-1] == x.shape[-2] and torch.equal(x, x.mT)


def _in_the_image_of(made: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Keeps what a kernel may rely on: a triangle of zeros, symmetry, probabilities."""
    if _is_probabilities(made):
        return made
    if _is_symmetric(made):
        x = (x + x.mT) / 2
    return x.masked_fill(made == 0, 0)


def _scattered_and_leading(x: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """A tenth of the places, and most of the first row: a running maximum must survive that."""
    chosen = torch.rand(x.shape, device=x.device, generator=generator) < 0.1
    row = x.shape[-1] if x.ndim else 1
    chosen.view(-1)[: max(1, row * (3 if x.ndim > 1 else 1) // 4)] = True
    return chosen
