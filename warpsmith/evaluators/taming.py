"""Makes what a sandbox says short, and free of what could steer a terminal or upset a database."""

from pydantic import ValidationError

from warpsmith.evaluators.naming import tamed_name
from warpsmith.evaluators.profile import Kernel, Profile
from warpsmith.evaluators.timeline import MAX_KERNELS

MAX_REASON_CHARACTERS = 2400
MAX_FIGURE = 1e12


def tamed_text(text: str, limit: int = MAX_REASON_CHARACTERS) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def tamed_profile(claim: object) -> Profile:
    """An empty one, if no profiler could have made the claim."""
    try:
        kernels = Profile.model_validate(claim).kernels
    except ValidationError:
        return Profile()
    if len(kernels) > MAX_KERNELS or not all(map(_is_possible, kernels)):
        return Profile()
    return Profile(
        kernels=tuple(
            each.model_copy(update={"name": tamed_name(each.name), "op": tamed_name(each.op)})
            for each in kernels
        )
    )


def _is_possible(kernel: Kernel) -> bool:
    figures = [value for value in vars(kernel).values() if isinstance(value, int | float)]
    return (
        all(0 <= figure < MAX_FIGURE for figure in figures)
        and kernel.launches > 0
        and (kernel.occupancy or 0) <= 1
        and kernel.counters is None
    )
