"""One input of a context: its axes, its dtype and the values that it takes."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from warpsmith.context.axes import Axis, Sizes, size_of
from warpsmith.context.layout import LEAST_AXES, Layout
from warpsmith.errors import BrokenContext, suggestion

if TYPE_CHECKING:
    import torch

_ALIASES = {
    "bf16": "bfloat16",
    "half": "float16",
    "float": "float32",
    **{f"{short}{bits}": f"float{bits}" for short in ("fp", "f") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "u8": "uint8",
    **dict.fromkeys(("e4m3", "fp8_e4m3", "fp8_e4m3fn", "float8_e4m3"), "float8_e4m3fn"),
    **dict.fromkeys(("e5m2", "fp8_e5m2"), "float8_e5m2"),
}


def full_name(text: str) -> str:
    """Of a dtype as people write it: "bfloat16" for "BF16" and for "torch.bfloat16"."""
    name = text.strip().lower().removeprefix("torch.")
    return _ALIASES.get(name, name)


def dtype_named(text: str) -> torch.dtype:
    import torch

    name = full_name(text)
    if isinstance(dtype := vars(torch).get(name), torch.dtype):
        return dtype
    if name in ("fp8", "float8"):
        raise BrokenContext(f"{text!r} could mean two dtypes. Write float8_e4m3fn or float8_e5m2.")
    known = [name for name, each in vars(torch).items() if isinstance(each, torch.dtype)]
    hint = suggestion(name, [*known, *_ALIASES]) or " Write one like float32, bf16 or int64."
    raise BrokenContext(f"PyTorch has no dtype named {text!r}.{hint}")


def plain_axis(axis: Any) -> Any:
    """Spellings that look the same are one axis: "2 * inner" and "2*inner", or two forms of é."""
    if not isinstance(axis, str):
        return axis
    return re.sub(r"\s*([*/])\s*", r"\1", unicodedata.normalize("NFC", axis).strip())


def dtype_name(dtype: torch.dtype) -> str:
    """As it travels in JSON, and as `vars(torch)` knows it."""
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Normal:
    """Any real number, typically from this distribution. The judge also tries harsher ones."""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        if not self.std > 0:
            raise BrokenContext(f"Normal needs a std above 0, not {self.std!r}.")

    def fill(self, tensor: torch.Tensor, sizes: Sizes, generator: torch.Generator) -> None:
        tensor.normal_(self.mean, self.std, generator=generator)


@dataclass(frozen=True)
class Uniform:
    """Real numbers between two bounds, which the judge never leaves."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise BrokenContext(f"Uniform needs low < high, not {self.low!r} and {self.high!r}.")

    def fill(self, tensor: torch.Tensor, sizes: Sizes, generator: torch.Generator) -> None:
        tensor.uniform_(self.low, self.high, generator=generator)


@dataclass(frozen=True)
class Integers:
    """Whole numbers from `low` up to but without `high`. A bound may name an axis."""

    low: Axis
    high: Axis

    def __post_init__(self) -> None:
        if not all(isinstance(bound, int | str) for bound in (self.low, self.high)):
            raise BrokenContext(f"The bounds of {self} must be whole numbers or names of axes.")
        object.__setattr__(self, "low", plain_axis(self.low))
        object.__setattr__(self, "high", plain_axis(self.high))

    def fill(self, tensor: torch.Tensor, sizes: Sizes, generator: torch.Generator) -> None:
        tensor.random_(size_of(self.low, sizes), size_of(self.high, sizes), generator=generator)


Values = Normal | Uniform | Integers


@dataclass(frozen=True, init=False)
class Tensor:
    """An input. A named axis may take any size, and a number fixes the size.

    `special` lists values that occur besides `values`, such as a mask or a padding index.
    A `constant` input, such as a weight, keeps its values through the timed calls.
    `layouts` are the ways in which it may lie in memory. All are verified, and the first is timed.
    """

    axes: tuple[Axis, ...]
    dtype: torch.dtype
    values: Values
    special: tuple[float, ...]
    constant: bool
    layouts: tuple[Layout, ...]

    def __init__(
        self,
        *axes: Axis,
        dtype: torch.dtype | str,
        values: Values | None = None,
        special: tuple[float, ...] = (),
        constant: bool = False,
        layouts: tuple[Layout, ...] = ("contiguous",),
    ) -> None:
        import torch  # not above, so that --help and the listings do not wait for it

        for axis in axes:
            if not (axis.strip() if isinstance(axis, str) else type(axis) is int and axis > 0):
                raise BrokenContext(
                    f"An axis is a name or a positive size, not {axis!r}. "
                    'Write Tensor("rows", 128, dtype=...).'
                )
        dtype = dtype_named(dtype) if isinstance(dtype, str) else dtype
        if not isinstance(dtype, torch.dtype) or dtype.is_complex:
            raise BrokenContext(f"dtype must be a real dtype like torch.bfloat16, not {dtype!r}.")
        if not dtype.is_floating_point and not isinstance(values, Integers):
            raise BrokenContext(
                f"A {dtype} tensor must say which values are valid. Add values=Integers(low, high)."
            )
        if not isinstance(values, Values | None):
            raise BrokenContext(f"values must be Normal, Uniform or Integers, not {values!r}.")
        numbers = int | float if dtype.is_floating_point else int
        if not (isinstance(special, tuple | list) and all(isinstance(v, numbers) for v in special)):
            raise BrokenContext(f"special must be a tuple of {dtype} values, not {special!r}.")
        object.__setattr__(self, "axes", tuple(map(plain_axis, axes)))
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "values", values or Normal())
        object.__setattr__(self, "special", tuple(special))
        object.__setattr__(self, "constant", constant)
        object.__setattr__(self, "layouts", _checked_layouts(layouts, len(axes)))

    @property
    def valid_value(self) -> float | str:
        """One value that it may hold, or the axis whose size is one."""
        return self.values.mean if isinstance(self.values, Normal) else self.values.low

    @property
    def indexes(self) -> str | None:
        """The axis in which its values are positions, if there is one."""
        if isinstance(self.values, Integers) and self.values.low == 0:
            return self.values.high if isinstance(self.values.high, str) else None
        return None

    def to(self, dtype: torch.dtype) -> Tensor:
        fields = {
            name: getattr(self, name) for name in ("values", "special", "constant", "layouts")
        }
        return Tensor(*self.axes, dtype=dtype, **fields)

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(size_of(axis, sizes) for axis in self.axes)


def _checked_layouts(layouts: tuple[Layout, ...], axes: int) -> tuple[Layout, ...]:
    known = list(LEAST_AXES)
    if not (layouts and isinstance(layouts, tuple | list) and all(x in known for x in layouts)):
        raise BrokenContext(f"layouts must be a tuple out of {tuple(known)}, not {layouts!r}.")
    for layout in layouts:
        if axes < LEAST_AXES[layout]:
            raise BrokenContext(f"A {layout} tensor needs {LEAST_AXES[layout]} or more axes.")
    if layouts[0] == "broadcast":
        raise BrokenContext(
            "The first of the layouts is timed, and cannot be broadcast. "
            "If the input is always broadcast, declare it without its first axis."
        )
    return tuple(dict.fromkeys(layouts))
