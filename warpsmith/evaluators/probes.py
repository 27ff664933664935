"""Which cases, besides the workloads, a candidate meets. Their values are the exam's secret."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from warpsmith.context.axes import Sizes
from warpsmith.context.context import Context, Workload, label
from warpsmith.context.layout import Layout
from warpsmith.evaluators.inputs import SPECIAL, TYPICAL, families
from warpsmith.evaluators.sizes import awkward_sizes, fitting, shrunk

_MOST_TELLING = ("large", "uneven", SPECIAL)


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
    models: dict[str, list[Sizes]] = {}
    for workload in workloads:
        models.setdefault(label(context.fixed_in(workload.sizes)), []).append(workload.sizes)
    every, timed = families(context, vanishes), context.timed_layouts
    probes = []
    for of_one_model in models.values():
        small, awkward, near = _sizes_around(context, of_one_model, accepts, growth)
        probes += [Probe(small, family, timed) for family in every]
        probes += [Probe(sizes, family, timed) for sizes in awkward for family in every[:2]]
        probes += [Probe(sizes, family, timed) for sizes in near for family in every]
        probes += [Probe(s, TYPICAL, each) for s in (small, *near) for each in _mixes(context)]
    return [probe for index, probe in enumerate(probes) if probe not in probes[:index]]


def full_size_probes(context: Context, sizes: Sizes) -> list[Probe]:
    """The most telling few, for a finalist. A kernel may take a path of its own at a large size."""
    timed = context.timed_layouts
    probes = [Probe(sizes, each, timed) for each in families(context) if each in _MOST_TELLING]
    if (short := {**sizes, **{a: max(1, sizes[a] - 1) for a in context.free}}) != sizes:
        probes.append(Probe(short, TYPICAL, timed))
    return probes + [Probe(sizes, TYPICAL, each) for each in _mixes(context)[-1:] if each != timed]


def _sizes_around(
    context: Context, workloads: Sequence[Sizes], accepts: Callable[[Sizes], bool], growth: int
) -> tuple[Sizes, list[Sizes], list[Sizes]]:
    """Small ones, awkward ones, and the nearest to each workload that are quick to check."""
    largest = {axis: max(each[axis] for each in workloads) for axis in context.axes}
    small, *awkward = awkward_sizes(context, largest)
    near = [shrunk(context, sizes, growth=growth) for sizes in workloads]
    if context.free and not accepts(small):
        fit = fitting(workloads[0], context.free, accepts)
        small, awkward, near = fit(small), [*map(fit, awkward)], [*map(fit, near)]
    if context.free:
        near = [each if accepts(each) else w for each, w in zip(near, workloads, strict=True)]
    return small, awkward, near


def _mixes(context: Context) -> list[dict[str, Layout]]:
    """Each input alone in each of its layouts, and then all of them in their last."""
    timed, inputs = context.timed_layouts, context.inputs.items()
    alone = [{**timed, name: layout} for name, tensor in inputs for layout in tensor.layouts]
    return [*alone, {name: tensor.layouts[-1] for name, tensor in inputs}]
