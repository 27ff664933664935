"""What to ask Nsight Compute for, and how to read its report, to which a candidate can write."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from warpsmith.evaluators.naming import demangled, short_name
from warpsmith.evaluators.profile import Counters, Kernel, Profile

SECTOR_BYTES = 32
MARKER = "spin_kernel"  # the runner launches it ahead of each call

_TIME = "gpu__time_duration.sum"
_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
_SHARED_ACCESSES = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"
_PERCENTAGES = {
    "dram": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "l2": "lts__throughput.avg.pct_of_peak_sustained_elapsed",
    "l1": "l1tex__throughput.avg.pct_of_peak_sustained_elapsed",
    "tensor": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "issue": "sm__issue_active.avg.pct_of_peak_sustained_elapsed",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
}
_BYTES_PER_SECTOR = {
    "load_efficiency": "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio",
    "store_efficiency": "smsp__sass_average_data_bytes_per_sector_mem_global_op_st.ratio",
}
_REASONS = """barrier branch_resolving dispatch_stall drain gmma lg_throttle long_scoreboard
    math_pipe_throttle membar mio_throttle no_instruction short_scoreboard wait"""
_STALLS = {
    reason: f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio"
    for reason in _REASONS.split()
}
_HEADER = '"ID",'


class Counted(NamedTuple):
    """One launch."""

    name: str
    blocks: int
    time: float
    counters: Counters


def metrics(capability: tuple[int, int] | None) -> list[str]:
    is_hopper = capability == (9, 0)  # no other GPU has wgmma, or its counter
    stalls = [metric for reason, metric in _STALLS.items() if is_hopper or reason != "gmma"]
    shares = [*_PERCENTAGES.values(), *_BYTES_PER_SECTOR.values()]
    return [_TIME, _CONFLICTS, _SHARED_ACCESSES, *shares, *stalls]


def read_report(output: str) -> list[list[Counted]]:
    """The launches of each call, from the raw page as CSV."""
    _, header, rest = output.rpartition(_HEADER)
    lines = [line for line in (header + rest).splitlines() if header and line.startswith('"')]
    calls: list[list[Counted]] = []
    with suppress(csv.Error):
        for row in csv.DictReader(lines, restval=""):
            symbol = row.get("Kernel Name", "")
            if MARKER in symbol:
                calls.append([])
            elif calls and symbol:
                blocks = math.prod(map(int, re.findall(r"\d{1,10}", row.get("Grid Size", ""))[:3]))
                name = short_name(demangled(symbol))
                calls[-1].append(Counted(name, blocks, _number(row, _TIME) or 0, _counters(row)))
    return calls


def with_counters(profile: Profile, launches: Sequence[Counted]) -> Profile:
    """A kernel gets those of its longest launch, as it does its grid."""

    def counted(kernel: Kernel) -> Kernel:
        same = [each for each in launches if each.name == kernel.name]
        best = max(same, key=lambda each: (each.blocks == kernel.blocks, each.time), default=None)
        if best is None or best.counters == Counters():
            return kernel
        return kernel.model_copy(update={"counters": best.counters})

    return Profile(kernels=tuple(map(counted, profile.kernels)))


def _counters(row: Mapping[str, str]) -> Counters:
    shares = {field: _share(_number(row, name), 100) for field, name in _PERCENTAGES.items()}
    for field, name in _BYTES_PER_SECTOR.items():
        # Asynchronous copies are not counted, so a kernel that has only those reads 0.
        shares[field] = _share(_number(row, name) or None, SECTOR_BYTES)
    shares["bank_conflicts"] = _share(_number(row, _CONFLICTS), _number(row, _SHARED_ACCESSES))
    stalls = {reason: warps for reason, name in _STALLS.items() if (warps := _number(row, name))}
    return Counters(**shares, stall=max(stalls, key=stalls.__getitem__, default=""))


def _share(part: float | None, whole: float | None) -> float | None:
    """The two may come from different replays, and so exceed 1."""
    return min(1.0, part / whole) if part is not None and whole else None


def _number(row: Mapping[str, str], metric: str) -> float | None:
    with suppress(ValueError):  # "n/a"
        if 0 <= (value := float(row.get(metric, "").replace(",", ""))) < math.inf:
            return value
    return None
