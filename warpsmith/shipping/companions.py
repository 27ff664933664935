"""Renders the test and the benchmark that go beside an exported file."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from types import ModuleType

from warpsmith.context.axes import Sizes
from warpsmith.context.constraints import EPSILON
from warpsmith.context.context import Context, label
from warpsmith.context.layout import Layout
from warpsmith.context.source import ContextSource
from warpsmith.context.tensor import Normal
from warpsmith.evaluators.rivals import COMPILE_MODES
from warpsmith.evaluators.sizes import checkpoints
from warpsmith.shipping import drawing, timing, verifying
from warpsmith.shipping.embedding import embedded, readable_literal
from warpsmith.shipping.export import routes_of, rule_of
from warpsmith.storage.records import Release
from warpsmith.template import render

TEST_MARK = "# Written by `warpsmith export --test`, which replaces this file. Edits would be lost."
BENCHMARK_MARK = TEST_MARK.replace("--test", "--benchmark")


def render_test(releases: Sequence[Release]) -> str:
    source, routes = releases[-1].context, routes_of(releases)
    context = source.load()
    cases = {}
    for release, route in ((release, route) for release, route in routes if route.entry):
        device, sizes = release.device, dict(route.workload.sizes)
        left_to_pytorch = [r.workload.sizes for r in release.routes if not r.entry]
        ends = [p for p in checkpoints(rule_of(release, route).ranges) if p not in left_to_pytorch]
        for point, family, layouts in _cases(context, sizes, ends):
            lying = [f"{name} {layout}" for name, layout in layouts.items()]
            name = ", ".join([device.kind, label(point), family, *lying])
            cases[name] = (device.type, device.kind, point, family, layouts)
    precision = context.constraints.precision
    return render(
        "shipping/test.py.jinja",
        mark=TEST_MARK,
        cases=cases,
        mutated=context.mutated,
        tolerance=context.constraints.tolerance,
        epsilon=EPSILON[precision] if precision else 0.0,
        **_shared(source, verifying, ("make_inputs", "truth", "nearest")),
    )


def render_benchmark(releases: Sequence[Release]) -> str:
    source = releases[-1].context
    constraints = source.load().constraints
    devices = [(release.device, route.workload.sizes) for release, route in routes_of(releases)]
    return render(
        "shipping/benchmark.py.jinja",
        mark=BENCHMARK_MARK,
        workloads=[
            (device.type, device.kind, device.cache_bytes, COMPILE_MODES[device.type], dict(sizes))
            for device, sizes in devices
        ],
        precision=constraints.precision,
        by_wall=constraints.objective == "wall",
        **_shared(source, timing, ("make_inputs",)),
    )


def _cases(
    context: Context, sizes: Sizes, ends: Sequence[Sizes]
) -> Iterator[tuple[Sizes, str, dict[str, Layout]]]:
    """Typical values at a workload and the ends of its ranges, and the rest at the workload."""
    tensors = context.inputs.values()
    has_normal = any(isinstance(tensor.values, Normal) for tensor in tensors)
    families = {
        "special": any(tensor.special for tensor in tensors),
        "signed": context.makes_inputs,
        "large": not context.makes_inputs and has_normal,
        "tiny": has_normal,
        "unusual": context.harness.make_inputs,
    }
    yield from ((point, "typical", {}) for point in (sizes, *ends))
    yield from ((sizes, family, {}) for family, applies in families.items() if applies)
    for name, tensor in context.inputs.items():
        yield from ((sizes, "typical", {name: layout}) for layout in tensor.layouts[1:])


def _shared(source: ContextSource, module: ModuleType, roles: Sequence[str]) -> dict[str, object]:
    """What the template `inputs` takes. `roles` are the parts of the harness that are needed."""
    context = source.load()
    functions = {"reference": (source.function, source.reference)}
    for role in roles:
        if function := vars(context.harness)[role]:
            functions[role] = source.standalone(function)
    if source.problem:
        functions["problem"] = ("get_inputs", source.problem.text)
    imports, runtime = embedded(drawing, module)
    return {
        "context": source,
        "imports": imports,
        "runtime": runtime,
        "functions": {role: (n, readable_literal(text)) for role, (n, text) in functions.items()},
        "inputs": {
            name: drawing.Input(
                axes=tensor.axes,
                dtype=tensor.dtype,
                values=(type(tensor.values).__name__, *astuple(tensor.values)),
                special=tensor.special,
                layout=tensor.layouts[0],
            )
            for name, tensor in context.inputs.items()
        },
    }
