"""Sends each call to a kernel that was verified for it, and every other call to the reference.

Exported files embed this, so it imports only the stdlib, torch and the other embedded modules.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from warpsmith.context.axes import Sizes, is_whole, size_of, sizes_in
from warpsmith.context.layout import (
    LEAST_AXES,
    SLICES,
    Layout,
    conformed,
    has_layout,
    placement,
    span,
)
from warpsmith.context.module import load_module
from warpsmith.kernels.toolchain import Toolchain, device_kind

VERIFIED_ALIGNMENT = 64  # bytes; all of torch's own allocations have it, but a slice may not
REMEMBERED_SHAPES = 4096

Form = tuple[torch.Size, torch.dtype, torch.device]


class Declared(NamedTuple):
    axes: tuple[str | int, ...]
    dtype: torch.dtype
    valid_value: float | str
    mutated: bool
    layouts: tuple[Layout, ...]
    indexes: str | None
    """The axis whose size its values stay under. Those in one row may have to differ."""


class Rule(NamedTuple):
    device: str
    workload: dict[str, int]
    ranges: dict[str, tuple[int, int]]
    kernel: str
    """A key of the sources, "compiled" or "eager"."""
    config: dict[str, Any]
    contiguous: tuple[bool, ...]


class Dispatcher:
    def __init__(
        self,
        reference: Callable[..., Any],
        inputs: Sequence[Declared],
        rules: Sequence[Rule],
        sources: Mapping[str, str],
        headers: Mapping[str, str],
        is_invariant: bool = False,
    ) -> None:
        self.kernel_calls: Counter[str] = Counter()
        self.reference = reference
        self._fallback = _with_a_warning(reference) if is_invariant else reference
        self.inputs = inputs
        self._mutated = [position for position, each in enumerate(inputs) if each.mutated]
        self._axes = [each.axes for each in inputs]
        self._layouts = [each.layouts for each in inputs]
        self.rules = list(rules)
        self._sources = sources
        self.toolchain = Toolchain(headers)
        self._loaded: dict[str, Callable[..., Any]] = {}
        self.rule_for = lru_cache(REMEMBERED_SHAPES)(self._rule_for)

    def __call__(self, *inputs: Any) -> Any:
        rule = self.choose(inputs)
        return self.follow(rule, inputs) if rule else self._fallback(*inputs)

    def choose(self, inputs: Sequence[Any]) -> Rule | None:
        if is_being_transformed() or not all(map(_is_plain, inputs, self._layouts)):
            return None
        rule = self.rule_for(*[(x.shape, x.dtype, x.device) for x in inputs])
        return None if any(_overlaps_another(inputs, n) for n in self._mutated) else rule

    def follow(self, rule: Rule, inputs: Sequence[torch.Tensor]) -> Any:
        result = self._call(rule, inputs)
        self.kernel_calls[rule.kernel] += 1
        return result

    def warmup(self) -> None:
        devices = [torch.device("cpu")]
        if torch.cuda.is_available():
            devices.append(torch.device("cuda", torch.cuda.current_device()))
        for device in devices:
            for rule in self.rules:
                if rule.device == device_kind(device) and rule.kernel != "eager":
                    for sizes in filter(partial(is_whole, self._axes), _sizes_to_compile(rule)):
                        self._call(rule, self._valid_inputs(sizes, device))

    def valid_inputs_like(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        sizes = sizes_in(self._axes, [list(map(int, x.shape)) for x in inputs])
        if sizes is None:
            raise ValueError(f"The inputs must have the axes {self._axes}.")
        valid = self._valid_inputs(sizes, inputs[0].device)
        return [each.to(x.dtype) for each, x in zip(valid, inputs, strict=True)]

    def _valid_inputs(self, sizes: Mapping[str, int], device: torch.device) -> list[torch.Tensor]:
        inputs = []
        for axes, dtype, valid, _, layouts, indexes in self.inputs:
            shape = [size_of(axis, sizes) for axis in axes]
            value = sizes[valid] if isinstance(valid, str) else valid
            strides, _ = placement(layouts[0], shape, ragged=False)
            memory = torch.full([span(shape, strides)], value, dtype=dtype, device=device)
            if indexes:
                memory.copy_(torch.arange(len(memory)) % sizes[indexes])
            inputs.append(memory.as_strided(shape, strides))
        return inputs

    def _call(self, rule: Rule, inputs: Sequence[torch.Tensor]) -> Any:
        kernel = self._loaded.get(rule.kernel) or self._load(rule)
        first = inputs[0]
        if first.is_cuda and first.get_device() != torch.cuda.current_device():
            with torch.cuda.device(first.device):
                return conformed(kernel(*inputs, **rule.config), rule.contiguous)
        return conformed(kernel(*inputs, **rule.config), rule.contiguous)

    def _load(self, rule: Rule) -> Callable[..., Any]:
        kernel: Callable[..., Any]
        if rule.kernel == "compiled":
            kernel = compiled_for_each_shape(self.reference)
        else:
            names = vars(load_module(self._sources[rule.kernel], f"{rule.kernel}.py"))
            if "build" in names:
                names["build"](self.toolchain)
            kernel = names["run"]
        self._loaded[rule.kernel] = kernel
        return kernel

    def _rule_for(self, *forms: Form) -> Rule | None:
        sizes = self._sizes_of(forms)
        device = forms[0][2]
        if sizes is None or device.type not in ("cpu", "cuda"):
            return None
        kind = device_kind(device)
        rules = [rule for rule in self.rules if rule.device == kind]
        if self.rules and not rules:
            known = " and ".join(sorted({rule.device for rule in self.rules}))
            warnings.warn(
                f"These kernels are for {known}, so PyTorch runs on {kind}.", stacklevel=5
            )
        rules = [r for r in rules if all(a <= sizes[x] <= b for x, (a, b) in r.ranges.items())]
        rule = min(rules, key=lambda rule: _distance(rule.workload, sizes), default=None)
        return rule if rule and rule.kernel != "eager" else None

    def _sizes_of(self, forms: Sequence[Form]) -> Sizes | None:
        """The size of each axis, if the inputs are as the context declared them."""
        shapes, dtypes, devices = zip(*forms, strict=True)
        if len(set(devices)) > 1 or list(dtypes) != [each.dtype for each in self.inputs]:
            return None
        return sizes_in(self._axes, shapes)


def _with_a_warning(reference: Callable[..., Any]) -> Callable[..., Any]:
    def call(*inputs: Any) -> Any:
        if not torch.compiler.is_compiling():
            warnings.warn("This call goes to PyTorch, which is not batch invariant.", stacklevel=4)
        return reference(*inputs)

    return call


def is_being_transformed() -> bool:
    """Under these the reference behaves differently, or someone is recording what it does."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _is_plain(x: Any, layouts: Sequence[Layout]) -> bool:
    return (
        type(x) in (torch.Tensor, torch.nn.Parameter)
        and x.layout is torch.strided
        and not (x.is_nested or x.is_neg() or (x.requires_grad and torch.is_grad_enabled()))
        and any(_lies_as(x, layout) for layout in layouts)
    )


def _lies_as(x: torch.Tensor, layout: Layout) -> bool:
    if layout not in SLICES and x.data_ptr() % VERIFIED_ALIGNMENT:  # slices are verified unaligned
        return False
    if layout == "contiguous":
        return x.is_contiguous()
    return x.ndim >= LEAST_AXES[layout] and has_layout(layout, x.shape, x.stride())


def _overlaps_another(inputs: Sequence[torch.Tensor], position: int) -> bool:
    spans = [(x.data_ptr(), x.data_ptr() + x.itemsize * span(x.shape, x.stride())) for x in inputs]
    start, end = spans.pop(position)
    return any(start < other_end and other < end for other, other_end in spans)


def compiled_for_each_shape(reference: Callable[..., Any]) -> Callable[..., Any]:
    @cache
    def compiled(mode: str, *shapes: torch.Size) -> Callable[..., Any]:
        code = reference.__code__.replace()  # Dynamo compiles one code object only 8 times
        twin = FunctionType(
            code, reference.__globals__, None, reference.__defaults__, reference.__closure__
        )
        twin.__kwdefaults__ = reference.__kwdefaults__
        # With gradients off throughout, one compile serves callers who have them on and off.
        return torch.no_grad()(torch.compile(twin, mode=mode, dynamic=False))

    return lambda *inputs, mode: compiled(mode, *[x.shape for x in inputs])(*inputs)


def _distance(workload: Mapping[str, int], sizes: Mapping[str, int]) -> float:
    return sum(abs(math.log(sizes[axis] / size)) for axis, size in workload.items())


def _sizes_to_compile(rule: Rule) -> list[dict[str, int]]:
    """Triton compiles anew for a size of 1, for one that 16 does not divide, and per block size.

    What one axis selects may depend on the others, so those are tried large and small.
    """
    points = [rule.workload]
    lowest = {axis: low for axis, (low, _) in rule.ranges.items()}
    for axis, (low, high) in rule.ranges.items():
        powers = [1 << bits for bits in range(high.bit_length())]
        for size in {low, high, high - 1, *powers, *(power - 1 for power in powers)}:
            if low <= size <= high:
                points += [{**rule.workload, axis: size}, {**lowest, axis: size}]
    return [point for index, point in enumerate(points) if point not in points[:index]]
