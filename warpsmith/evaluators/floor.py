"""The least time that a case can take on a device. It is an estimate, from measured rates."""

from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from warpsmith.context.context import Context
from warpsmith.evaluators.answer import answer
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.stopwatch import Stopwatch

# Large enough that launching and starting threads do not show.
STREAM_BYTES = {"cpu": 128 << 20, "cuda": 1 << 30}
PRODUCT_SIDE = {"cpu": 512, "cuda": 4096}
CALLS = 5


class Floor:
    def __init__(self, device: Device) -> None:
        self._device = device
        stopwatch = Stopwatch(device.type, device.cache_bytes)
        source = torch.ones(STREAM_BYTES[device.type] // 4, device=device.type)
        target = source.clone()
        copying = stopwatch.time(lambda: target.copy_(source), CALLS).device
        reading = stopwatch.time(source.sum, CALLS).device
        self._bytes_per_microsecond = source.nbytes / min(copying / 2, reading)

    def of(self, context: Context, case: Case) -> float:
        """Every input read once and every output written once, or the matrix products alone."""
        moved = sum(x.nbytes for x in case.inputs)
        moved += sum(each.shape.numel() * each.dtype.itemsize for each in case.expected)
        with FlopCounterMode(display=False) as counter:
            answer(context, case.inputs)
        operations = counter.get_total_flops()
        arithmetic = operations and operations / self._operations_per_microsecond(case)
        return max(moved / self._bytes_per_microsecond, arithmetic)

    def _operations_per_microsecond(self, case: Case) -> float:
        device, side = self._device, PRODUCT_SIDE[self._device.type]
        halves = any(x.is_floating_point() and x.dtype.itemsize <= 2 for x in case.inputs)
        # A kernel is free to widen 16-bit values, which is the faster way on most CPUs.
        dtypes = [torch.float32, torch.bfloat16] if halves else [torch.float32]
        stopwatch = Stopwatch(device.type, device.cache_bytes)
        squares = (torch.randn(side, side, device=device.type, dtype=dtype) for dtype in dtypes)
        times = [stopwatch.time(partial(torch.mm, x, x), CALLS).device for x in squares]
        return 2 * side**3 / min(times)
