"""What the judge learns about a task from its baseline. All times are in microseconds."""

from typing import Literal

from warpsmith.evaluators.evaluation import Baseline
from warpsmith.evaluators.profile import Profile
from warpsmith.value import Value

Bound = Literal["memory", "arithmetic", "launches"]


class Rates(Value, frozen=True):
    """Of the device, as measured."""

    bytes_per_microsecond: float
    operations_per_microsecond: dict[str, float]
    """In large products, by `float32`, `tf32` and `bfloat16`. Empty if the task has none."""
    launch: float
    """The time of a call that does next to nothing."""


class Demand(Value, frozen=True):
    """What one workload asks of the device, and the least time that each part takes."""

    bytes: int
    operations: dict[str, int]
    """By `product`, `convolution` and `attention`, for those that it has."""
    memory: float
    arithmetic: float
    launch: float

    @property
    def work(self) -> float:
        return max(self.memory, self.arithmetic)

    @property
    def floor(self) -> float:
        return max(self.work, self.launch)

    @property
    def bound(self) -> Bound:
        if self.launch > self.work:
            return "launches"
        return "memory" if self.memory >= self.arithmetic else "arithmetic"


class Output(Value, frozen=True):
    """Errors are shares of a value's size plus the root mean square of its row."""

    shape: tuple[int, ...]
    dtype: str
    largest_error: float
    """What typical inputs allow, as is `mean_error`. Both are 0 for integers."""
    mean_error: float


class Study(Value, frozen=True):
    """PyTorch on one workload."""

    demand: Demand
    outputs: tuple[Output, ...]
    eager: Profile
    compiled: Profile | None
    generated: str
    """Inductor's kernels and the function that calls them, without its boilerplate."""


class Survey(Value, frozen=True):
    baselines: tuple[Baseline, ...]
    studies: tuple[Study, ...]
    rates: Rates
    artifacts: str
    """What torch.compile built. It is text to all but the baseline's sandbox."""
