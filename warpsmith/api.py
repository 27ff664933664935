"""`optimize` and `apply`. They import what they need when they run, so --help loads no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from warpsmith.context.constraints import Constraints

if TYPE_CHECKING:
    from torch import nn

    from warpsmith.shipping.swapping.applied import Applied


def optimize(
    fn: Callable[..., Any],
    example_inputs: Any,
    *,
    name: str | None = None,
    constraints: Constraints | None = None,
    model: str | None = None,
    max_requests: int | None = None,
    max_seconds: float | None = None,
) -> Any:
    """Searches for kernels that do what a function or a module does, and gives a stand-in for it.

    `example_inputs` is a tuple of arguments, a dict of keyword arguments, or a list of those.
    Sizes that differ between the examples become axes. The search runs on the examples' device.
    `model` names a chat model that writes kernels, and the budgets are those of the command.
    """
    from warpsmith.agent.live import optimize_function

    options = {"model": model, "max-requests": max_requests, "max-seconds": max_seconds}
    words = [f"--{option}={value}" for option, value in options.items() if value is not None]
    found = optimize_function(fn, example_inputs, name, constraints or Constraints(), words)
    return found.in_its_place()


def apply(model: "nn.Module") -> "Applied":
    """Swaps the current releases into a model, in place, wherever its code does what they do.

    Print the result to see what was swapped and what was not. Its undo() restores the model.
    """
    from warpsmith.shipping.swapping.applied import apply_releases

    return apply_releases(model)
