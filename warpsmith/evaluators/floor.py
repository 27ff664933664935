"""The least time that a case can take on a device. It is an estimate, from measured rates."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import torch

from warpsmith.context.constraints import Precision
from warpsmith.context.context import Context
from warpsmith.evaluators.answer import required
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.operations import count_operations
from warpsmith.evaluators.stopwatch import Stopwatch
from warpsmith.evaluators.survey import Demand, Rates

# Large enough that launching and starting threads do not show.
STREAM_BYTES = {"cpu": 128 << 20, "cuda": 1 << 30}
PRODUCT_SIDES = {"cpu": (512, 1024, 2048), "cuda": (4096,)}
LONG_PRODUCT = 30_000  # microseconds; the next side would take eight times that
CALLS = 5
FP8_GAIN = 2  # over the measured rate of bf16, on every GPU that multiplies fp8
# Of the parts of fp32 values: high by high in 16 bits, and two more in fp8, at half price.
SPLIT_PRODUCTS = 2


class Floor:
    def __init__(self, device: Device) -> None:
        self._device = device
        stopwatch = Stopwatch(device.type, device.cache_bytes)
        source = torch.ones(STREAM_BYTES[device.type] // 4, device=device.type)
        target = source.clone()
        copying = stopwatch.time(lambda: target.copy_(source), CALLS).device
        reading = stopwatch.time(source.sum, CALLS).device
        self._bytes_per_microsecond = source.nbytes / min(copying / 2, reading)
        self._launch = stopwatch.time(source[:1].neg, CALLS)

    def rates(self, context: Context, has_operations: bool) -> Rates:
        by_wall = context.constraints.objective == "wall"
        return Rates(
            bytes_per_microsecond=self._bytes_per_microsecond,
            operations_per_microsecond=self._operations_per_microsecond if has_operations else {},
            launch=self._launch.wall if by_wall else self._launch.device,
        )

    def demand(self, context: Context, case: Case) -> Demand:
        """Every input read once and every output written once, and the products alone."""
        moved = sum(x.nbytes for x in case.inputs)
        operations = count_operations(context, case.inputs)
        if context.harness.cost:
            with required("cost"):
                moved, count = map(int, context.harness.cost(*case.inputs))
            operations = {next(iter(operations), "product"): count} if count else {}
        moved += sum(each.shape.numel() * each.dtype.itemsize for each in case.expected)
        rates = self.rates(context, bool(operations))
        halves = any(x.is_floating_point() and x.dtype.itemsize <= 2 for x in case.inputs)
        precision = "bfloat16" if halves else context.constraints.precision
        has_fp8 = any(x.is_cuda and x.is_floating_point() and x.itemsize == 1 for x in case.inputs)
        return Demand(
            bytes=moved,
            operations=operations,
            memory=moved / rates.bytes_per_microsecond,
            arithmetic=sum(
                count / best_rate(rates.operations_per_microsecond, kind, precision)
                for kind, count in operations.items()
            )
            / (FP8_GAIN if has_fp8 else 1),
            launch=rates.launch,
        )

    @cached_property
    def _operations_per_microsecond(self) -> dict[str, float]:
        device, sides = self._device, PRODUCT_SIDES[self._device.type]
        stopwatch = Stopwatch(device.type, device.cache_bytes)

        def time(dtype: torch.dtype, tf32: bool, side: int) -> float:
            x = torch.randn(side, side, device=device.type, dtype=dtype)
            matmul = torch.backends.cuda.matmul
            before, matmul.allow_tf32 = matmul.fp32_precision == "tf32", tf32
            try:
                return stopwatch.time(partial(torch.mm, x, x), CALLS).device
            finally:
                matmul.allow_tf32 = before

        def rate(dtype: torch.dtype, tf32: bool = False) -> float:
            return peak_rate(partial(time, dtype, tf32), sides)

        rates = {"float32": rate(torch.float32), "bfloat16": rate(torch.bfloat16)}
        return rates | ({"tf32": rate(torch.float32, tf32=True)} if device.type == "cuda" else {})


def peak_rate(time_at: Callable[[int], float], sides: Sequence[int]) -> float:
    """A fast CPU needs a large product to reach its rate, and a slow one could not afford that."""
    rates = []
    for side in sides:
        rates.append(2 * side**3 / (time := time_at(side)))
        if time > LONG_PRODUCT:
            break
    return max(rates)


def best_rate(rates: Mapping[str, float], kind: str, precision: Precision | None) -> float:
    """A kernel is free to widen its values, which is the faster way on most CPUs."""
    if precision in ("float16", "bfloat16"):
        return max(rates.values())
    if "tf32" not in rates:
        return rates["float32"]
    exact = max(rates["float32"], rates["bfloat16"] / SPLIT_PRODUCTS)
    # PyTorch's own convolutions use TF32 by default.
    return max(exact, rates["tf32"]) if precision or kind == "convolution" else exact
