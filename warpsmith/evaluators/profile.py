"""Where one call's time goes. A sandbox reports it, so it guides a search and decides nothing."""

from warpsmith.value import Value


class Counters(Value, frozen=True):
    """Nsight Compute's view of one kernel. Shares are of the unit's peak, from 0 to 1."""

    dram: float | None = None
    l2: float | None = None
    l1: float | None = None
    """With shared memory."""
    tensor: float | None = None
    issue: float | None = None
    """Of the cycles in which an instruction could start."""
    occupancy: float | None = None
    load_efficiency: float | None = None
    """Of the bytes in the sectors that global loads touch, those that were asked for."""
    store_efficiency: float | None = None
    bank_conflicts: float | None = None
    """Of the accesses to shared memory, those that are replays."""
    stall: str = ""
    """What warps wait for most, by Nsight's name, such as `long_scoreboard`."""


class Kernel(Value, frozen=True):
    """All launches of one kernel in a call. On a CPU, a PyTorch op or the code between them."""

    name: str
    op: str
    """The PyTorch op that launched it, such as `aten::mm`. Empty for the candidate's own."""
    time: float
    """In microseconds, over all of its launches."""
    launches: int = 1
    blocks: int | None = None
    threads: int | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    spilled_bytes: int | None = None
    """For each thread."""
    occupancy: float | None = None
    """Of a multiprocessor's threads, the share that its registers and shared memory allow."""
    counters: Counters | None = None


class Profile(Value, frozen=True):
    kernels: tuple[Kernel, ...] = ()
    """In the order of their first launches."""

    @property
    def time(self) -> float:
        return sum(kernel.time for kernel in self.kernels)

    @property
    def own_share(self) -> float:
        return sum(each.time for each in self.kernels if not each.op) / (self.time or 1)
