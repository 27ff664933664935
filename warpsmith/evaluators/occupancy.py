"""How many threads of a kernel fit on a multiprocessor. The profiler's figure counts the grid."""

import math
from dataclasses import dataclass
from typing import Any

import torch

WARP = 32
SCHEDULERS = 4  # each has a quarter of the registers, and a warp's lie in one quarter
REGISTER_STEP, SHARED_STEP = 256, 128
RESERVED_SHARED_BYTES = 1024  # for each block, from Ampere on
_FEWER_BLOCKS = {(7, 5): 16, (8, 6): 16, (8, 7): 16, (8, 9): 24}
_USUAL_BLOCKS = 32


@dataclass(frozen=True)
class Multiprocessor:
    capability: tuple[int, int]
    threads: int
    registers: int
    shared_bytes: int

    @classmethod
    def at_hand(cls) -> "Multiprocessor":
        gpu: Any = torch.cuda.get_device_properties(0)  # its stub lacks the registers
        return cls(
            (gpu.major, gpu.minor),
            gpu.max_threads_per_multi_processor,
            gpu.regs_per_multiprocessor,
            gpu.shared_memory_per_multiprocessor,
        )

    def occupancy(self, threads: int, registers: int, shared_bytes: int) -> float:
        warps = math.ceil(threads / WARP)
        per_warp = _rounded_up(registers * WARP, REGISTER_STEP)
        reserved = RESERVED_SHARED_BYTES if self.capability >= (8, 0) else 0
        blocks = min(
            _FEWER_BLOCKS.get(self.capability, _USUAL_BLOCKS),
            self.threads // WARP // warps,
            self.registers // SCHEDULERS // per_warp * SCHEDULERS // warps,
            self.shared_bytes // _rounded_up(shared_bytes + reserved, SHARED_STEP),
        )
        return max(1, blocks) * warps * WARP / self.threads


def _rounded_up(count: int, step: int) -> int:
    return max(1, math.ceil(count / step)) * step
