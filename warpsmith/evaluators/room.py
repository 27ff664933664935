"""Refuses workloads that cannot fit a device, without allocating any of their tensors."""

import ast
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from decimal import Decimal
from types import ModuleType
from typing import Any
from weakref import WeakSet

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from warpsmith.context.axes import Sizes
from warpsmith.context.context import Context, Workload, label
from warpsmith.context.module import run_in
from warpsmith.context.reference import imported_packages
from warpsmith.context.source import ContextSource
from warpsmith.context.tensor import dtype_name
from warpsmith.errors import InvalidTask
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.placing import allocate

MOST_OPS = 2000  # a second or two without data; a longer reference is taken at its peak so far
_HARMLESS = {"torch", "numpy", "einops", *sys.stdlib_module_names} - {"ctypes"}


@dataclass(frozen=True)
class _Need:
    """In bytes. Each is the least that it can be, so that nothing that would fit is refused."""

    inputs: int
    outputs: int = 0
    truth: int = 0
    peak: int = 0
    """Of the reference's own tensors, with its outputs."""

    @property
    def kept(self) -> int:
        """By the judge, for all workloads at once."""
        return self.inputs + self.truth

    @property
    def in_a_call(self) -> int:
        """The buffers that the judge shares with a sandbox, and the baseline's own tensors."""
        return (self.inputs + self.outputs) + (self.inputs + self.peak)


def require_room(source: ContextSource, workloads: Sequence[Workload], device: Device) -> None:
    context, sizes = source.load(), [workload.sizes for workload in workloads]
    needs = _admit_inputs(source, sizes, device)
    # Where even the inputs' outer product fits, a look at the reference is not worth its time.
    if max(need.inputs for need in needs) ** 2 > device.memory_bytes and _needs_no_data(source):
        with _quietly(), suppress(Exception), _copy_of_reference(source) as reference:
            needs = [_rehearsed(reference, context, each, device) for each in sizes]
        _refuse_excess(source, sizes, needs, device)


def require_room_here(source: ContextSource, device_type: DeviceType) -> None:
    """For a command, before it starts this machine's workers."""
    workloads, device = source.load().workloads_on(device_type), describe_device(device_type)
    if device_type == "cpu":
        require_room(source, workloads, device)
    else:  # a fake tensor would open a CUDA context, and hold memory for the whole run
        _admit_inputs(source, [workload.sizes for workload in workloads], device)


def _admit_inputs(source: ContextSource, sizes: Sequence[Sizes], device: Device) -> list[_Need]:
    needs = [_Need(sum(_input_bytes(source.load(), each).values())) for each in sizes]
    _refuse_excess(source, sizes, needs, device)
    return needs


def _refuse_excess(
    source: ContextSource, workloads: Sequence[Sizes], needs: Sequence[_Need], device: Device
) -> None:
    has = f"{device.kind} has {_in_words(device.memory_bytes)}"
    for sizes, need in zip(workloads, needs, strict=True):
        if (alone := need.kept + need.in_a_call) > device.memory_bytes:
            parts = {f"input {n}": size for n, size in _input_bytes(source.load(), sizes).items()}
            parts["the output"] = need.outputs
            parts["the reference's temporaries"] = need.peak - need.outputs
            largest = max(parts, key=parts.__getitem__)
            raise InvalidTask(
                f"{source.filename}: the workload {label(sizes)} does not fit this device. "
                f"Judging it takes at least {_in_words(alone)}, and {has}. Its largest part is "
                f"{_in_words(parts[largest])} for {largest}. Make it smaller"
                + (", or give a CPU its own cpu_workloads." if device.type == "cpu" else ".")
            )
    together = sum(need.kept for need in needs) + max(need.in_a_call for need in needs)
    if together > device.memory_bytes:
        raise InvalidTask(
            f"{source.filename}: these {len(needs)} workloads do not fit this device together. "
            f"Judging them takes at least {_in_words(together)}, and {has}. "
            "Optimize a few at a time with --workload; each run adds to the release."
        )


def _input_bytes(context: Context, sizes: Sizes) -> dict[str, int]:
    return {
        name: math.prod(tensor.shape(sizes)) * tensor.dtype.itemsize
        for name, tensor in context.inputs.items()
    }


def _needs_no_data(source: ContextSource) -> bool:
    """Other code may launch kernels on null pointers, or cache a tensor that has no data."""
    packages = imported_packages(ast.parse(source.reference))
    registers = any(word in source.reference for word in ("cpp_extension", "library"))
    return packages <= _HARMLESS and not registers


@contextmanager
def _copy_of_reference(source: ContextSource) -> Iterator[Callable[..., Any]]:
    """The judge's own must not see fake tensors, which it might cache."""
    module = ModuleType("_reference_without_data")
    try:
        run_in(module, source.reference, f"{module.__name__}.py")
        yield vars(module)[source.function]
    finally:
        del sys.modules[module.__name__]


def _rehearsed(
    reference: Callable[..., Any], context: Context, sizes: Sizes, device: Device
) -> _Need:
    """Fake tensors and not meta ones, on which attention would build its whole matrix."""
    outputs: list[torch.Tensor] = []
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        forms = (
            Form(shape=x.shape(sizes), dtype=dtype_name(x.dtype), layout=x.layouts[0])
            for x in context.inputs.values()
        )
        inputs = [allocate(form, device.type) for form in forms]
        with suppress(Exception), (watch := _Watch()):  # it may need values, or be wrong
            outputs = [y for y in tree_leaves(reference(*inputs)) if isinstance(y, torch.Tensor)]
    in_fp32 = (y.numel() * torch.float32.itemsize * y.is_floating_point() for y in outputs)
    return _Need(
        inputs=sum(_input_bytes(context, sizes).values()),
        outputs=sum(y.nbytes for y in outputs),
        truth=sum(map(max, in_fp32, (y.nbytes for y in outputs))),
        peak=watch.peak,
    )


class _Watch(TorchDispatchMode):
    """Finds the most bytes that are alive at once in the tensors that ops make."""

    def __init__(self) -> None:
        super().__init__()
        self.peak, self._ops = 0, 0
        self._alive: WeakSet[torch.UntypedStorage] = WeakSet()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if made := _storages(result) - _storages((args, kwargs)):
            self._alive |= made
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self._alive))
        self._ops += func.namespace != "prim"  # which only asks for a fake tensor's device
        if self._ops > MOST_OPS:
            raise TimeoutError
        return result


def _storages(values: Any) -> set[torch.UntypedStorage]:
    return {x.untyped_storage() for x in tree_leaves(values) if isinstance(x, torch.Tensor)}


@contextmanager
def _quietly() -> Iterator[None]:
    """Whatever goes wrong without data, the real call reports."""
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
            yield
    finally:
        log.disabled = was_disabled


def _in_words(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    return f"{Decimal(count) / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"
