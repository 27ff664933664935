"""Which cases, besides the workloads, a candidate meets. Their values are the exam's secret."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from warpsmith.context.context import Context, Workload
from warpsmith.context.layout import Layout
from warpsmith.context.tensor import Sizes
from warpsmith.evaluators.inputs import TYPICAL, families
from warpsmith.evaluators.sizes import awkward_sizes, fitting, shrunk


@dataclass(frozen=True)
class Probe:
    sizes: Sizes
    family: str
    layouts: dict[str, Layout]


def plan_probes(
    context: Context,
    workloads: Sequence[Workload],
    accepts: Callable[[Sizes], bool] = lambda _: True,
    growth: int = 1,
    vanishes: bool = False,
) -> list[Probe]:
    """Awkward sizes, harsh values and every layout, cheapest first.

    `accepts` says whether the reference runs at some sizes. Its outputs are up to `growth` times as
    large as its inputs.
    """
    largest = {axis: max(each.sizes[axis] for each in workloads) for axis in context.axes}
    small, *awkward = awkward_sizes(context, largest)
    # A kernel may take another path at the workloads' own sizes, so those get everything too.
    near = [shrunk(context, workload.sizes, growth=growth) for workload in workloads]
    if context.axes and not accepts(small):
        fit = fitting(workloads[0].sizes, accepts)
        small, awkward, near = fit(small), [*map(fit, awkward)], [*map(fit, near)]
    if context.axes:
        near = [each if accepts(each) else w.sizes for each, w in zip(near, workloads, strict=True)]
    every, timed = families(context, vanishes), context.timed_layouts
    probes = [Probe(small, family, timed) for family in every]
    probes += [Probe(sizes, family, timed) for sizes in awkward for family in every[:2]]
    probes += [Probe(sizes, family, timed) for sizes in near for family in every]
    probes += [Probe(sizes, TYPICAL, each) for sizes in (small, *near) for each in _mixes(context)]
    return [probe for index, probe in enumerate(probes) if probe not in probes[:index]]


def _mixes(context: Context) -> list[dict[str, Layout]]:
    """Each input alone in each of its layouts, and then all of them in their last."""
    timed, inputs = context.timed_layouts, context.inputs.items()
    alone = [{**timed, name: layout} for name, tensor in inputs for layout in tensor.layouts]
    return [*alone, {name: tensor.layouts[-1] for name, tensor in inputs}]
