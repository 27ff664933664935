"""What a builder is asked to compile."""

from warpsmith.context.source import Problem
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.device import Device
from warpsmith.kernels.candidate import Config
from warpsmith.value import Value


class Order(Value, frozen=True):
    source: str
    problem: Problem | None
    configs: tuple[Config | None, ...]
    """None stands for the first that the candidate declares."""
    further: int = 0
    """How many of the declared ones after the first to compile as well."""
    calls: tuple[tuple[Form, ...], ...]
    """The inputs of each call that the judge will make."""
    device: Device
    timeout: float
