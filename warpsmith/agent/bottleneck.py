"""Reads what limits a call from its profile. prompts/parts.md.jinja has the words for each sign."""

from typing import Literal, NamedTuple

from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Timing
from warpsmith.evaluators.profile import Counters, Kernel, Profile
from warpsmith.evaluators.survey import Demand

MAX_SIGNS = 4
AT_THE_FLOOR = 1.1  # the floor is an estimate, and a kernel also has to start and to drain
# Of each unit's peak. cuDNN's and cuBLAS's own kernels seldom get much further.
SATURATED = {"dram": 0.75, "tensor": 0.6, "l2": 0.75, "l1": 0.75, "issue": 0.7}
REREAD = 0.2  # what streams from DRAM passes through L2 too, and keeps it about as busy
NOTABLE_SHARE = 0.2  # a smaller cost is not worth one of a few requests
NOTABLE_SPILL_BYTES = 64  # a few words, outside the main loop, cost nothing
WASTEFUL_ACCESS = 0.6  # a stride of two uses half of each sector, and a misaligned row more
LOW_OCCUPANCY = 0.25  # four warps for each scheduler, too few to cover a load from DRAM
FEW_WAVES = 4  # with more, even a nearly empty last one costs under a fifth
IDLE_TAIL = 0.25

Kind = Literal[
    "floor", "peak", "gaps", "pytorch", "passes", "spills", "grid", "tail", "occupancy",
    "dram", "tensor", "l2", "l1", "issue", "latency", "loads", "stores", "conflicts", "unknown",
]  # fmt: skip


class Sign(NamedTuple):
    kind: Kind
    kernel: Kernel | None = None
    share: float = 0.0


def signs_in(profile: Profile, timing: Timing, demand: Demand, device: Device) -> list[Sign]:
    """The most telling first."""
    if timing.time <= AT_THE_FLOOR * max(demand.memory, demand.launch):
        return [Sign("floor")]
    if not profile.time:
        return []
    signs = []
    if device.type == "cuda" and (idle := 1 - profile.time / timing.device) > NOTABLE_SHARE:
        signs.append(Sign("gaps", share=idle))
    longest = max(profile.kernels, key=lambda kernel: kernel.time)
    if longest.op:
        signs.append(Sign("pytorch", longest, 1 - profile.own_share))
    elif device.type == "cuda":
        signs += _in_kernel(longest, demand, device)
    passes = (each for each in profile.kernels if each is not longest and not _multiplies(each))
    if (rest := sum(each.time for each in passes) / profile.time) > NOTABLE_SHARE:
        signs.insert(0 if rest > 0.5 else 2, Sign("passes", longest, rest))
    is_at_peak = timing.time <= AT_THE_FLOOR * demand.arithmetic
    return signs[:MAX_SIGNS] or [Sign("peak" if is_at_peak else "unknown", longest)]


def _multiplies(kernel: Kernel) -> bool:
    return bool(kernel.counters and (kernel.counters.tensor or 0) >= SATURATED["tensor"])


def _in_kernel(kernel: Kernel, demand: Demand, device: Device) -> list[Sign]:
    signs = []
    if (kernel.spilled_bytes or 0) > NOTABLE_SPILL_BYTES:
        signs.append(Sign("spills", kernel))
    if kernel.blocks and demand.bound != "launches":
        waves = -(-kernel.blocks // device.processors)
        idle = 1 - kernel.blocks / (waves * device.processors)
        if waves <= FEW_WAVES and idle > IDLE_TAIL:
            signs.append(Sign("grid" if waves == 1 else "tail", kernel, idle))
    if kernel.counters:
        return signs + _in_counters(kernel, kernel.counters)
    # Tensor-core kernels hide latency by pipelining, and run best with few, large blocks.
    if not demand.operations and kernel.occupancy and kernel.occupancy <= LOW_OCCUPANCY:
        signs.append(Sign("occupancy", kernel, kernel.occupancy))
    return signs


def _in_counters(kernel: Kernel, counters: Counters) -> list[Sign]:
    units: dict[Kind, float | None] = {
        "dram": counters.dram,
        "tensor": counters.tensor,
        "l2": counters.l2,
        "l1": counters.l1,
        "issue": counters.issue,
    }
    shares = {unit: share for unit, share in units.items() if share is not None}
    if not shares:
        return []
    if "l2" in shares and shares["l2"] - shares.get("dram", -1) < REREAD:
        del shares["l2"]
    unit = max(shares, key=lambda unit: shares[unit] / SATURATED[unit])
    signs = [Sign(unit if shares[unit] >= SATURATED[unit] else "latency", kernel, shares[unit])]
    if signs[0].kind == "tensor":  # its accesses hide behind the products
        return signs
    accesses: dict[Kind, float | None] = {
        "loads": counters.load_efficiency,
        "stores": counters.store_efficiency,
    }
    signs += [
        Sign(k, kernel, used) for k, used in accesses.items() if used and used < WASTEFUL_ACCESS
    ]
    if (counters.bank_conflicts or 0) > NOTABLE_SHARE:
        signs.append(Sign("conflicts", kernel, counters.bank_conflicts or 0))
    return signs
