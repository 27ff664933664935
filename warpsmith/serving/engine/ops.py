"""The built-in ops that the engine is made of, as contexts at one model's sizes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from warpsmith.context.context import Context
from warpsmith.context.module import load_module
from warpsmith.context.source import ContextSource, context_from
from warpsmith.context.tensor import dtype_name
from warpsmith.evaluators.rivals import COMPILE_MODES
from warpsmith.kernels.catalog import read_target
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.shapes import PAGE, Shape
from warpsmith.shipping.dispatch import compiled_for_each_shape
from warpsmith.shipping.export import render_export
from warpsmith.storage.records import Release
from warpsmith.template import render

BUILT_IN_EPSILON = "1e-6"
USUAL_LENGTH, USUAL_STEPS = 1024, 256  # of an answer, before there is any traffic
MOST_SHAPES = {"decode": 3, "prefill": 2}  # each brings workloads with baselines to compile

Op = Callable[..., Any]


@dataclass(frozen=True)
class Ops:
    rmsnorm: Op
    add_rmsnorm: Op
    linear: Op
    rope: Op
    paged_decode: Op
    prefill_attention: Op
    gated_mlp: Op
    top_p: Op


NAMES = tuple(Ops.__annotations__)


def usual_traffic(geometry: Geometry) -> Counter[Shape]:
    """One long answer alone, and a full batch of them."""
    shapes, most = geometry.shapes, geometry.settings.max_batch
    traffic = Counter({shapes.prefill(shapes.chunks[-1], past=0): most + 1})
    for rows in (1, most):
        traffic[shapes.decode(rows, min(USUAL_LENGTH, geometry.max_context))] += USUAL_STEPS
    return traffic


def main_shapes(geometry: Geometry, traffic: Mapping[Shape, int]) -> dict[Shape, int]:
    """The most frequent that this endpoint can meet. A phase without any takes the usual ones."""
    possible = set(geometry.shapes.distinct())
    main: dict[Shape, int] = {}
    for phase, most in MOST_SHAPES.items():
        for counts in (traffic, usual_traffic(geometry)):
            ours = Counter({s: n for s, n in counts.items() if s.phase == phase and s in possible})
            if ours:
                main |= dict(ours.most_common(most))
                break
    return main


def _searched_shapes(geometry: Geometry, traffic: Mapping[Shape, int]) -> dict[Shape, int]:
    """A first search also takes the largest step, so that its kernels' ranges reach that far."""
    shapes = main_shapes(geometry, traffic)
    if not any(each.phase == "decode" and each in traffic for each in shapes):
        shapes.setdefault(geometry.shapes.distinct()[-1], 1)
    return shapes


def contexts_of(geometry: Geometry, traffic: Mapping[Shape, int]) -> dict[str, ContextSource]:
    """By op. The traffic gives their workloads, and leaves their fingerprints as they are."""
    workloads: dict[str, Counter[tuple[tuple[str, int], ...]]] = {op: Counter() for op in NAMES}
    for shape, steps in _searched_shapes(geometry, traffic).items():
        for op, sizes, calls in _calls(geometry, shape):
            workloads[op][tuple(sizes.items())] += steps * calls
    contexts = {}
    for op in NAMES:
        text = read_target(op).text
        if op.endswith("rmsnorm"):
            text = text.replace(BUILT_IN_EPSILON, repr(float(geometry.config.rms_norm_eps)))
        text = render(
            "serving/engine/context.py.jinja",
            built_in=text.replace("torch.bfloat16", f"torch.{dtype_name(geometry.dtype)}"),
            name=f"{geometry.name}_{op}",
            workloads=[(dict(sizes), calls) for sizes, calls in workloads[op].items()],
        )
        contexts[op] = context_from(text, Path(f"<{op}>"))
    return contexts


def _calls(geometry: Geometry, shape: Shape) -> Iterator[tuple[str, dict[str, int], int]]:
    """What Network and Sampler call in one step, and how often."""
    config, rows, head = geometry.config, shape.rows, geometry.head
    layers, hidden, vocabulary = config.num_hidden_layers, config.hidden_size, config.vocab_size
    heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
    of_heads = {"heads": heads, "kv_heads": kv_heads, "head": head}
    answers = rows if shape.phase == "decode" else 1
    yield "rmsnorm", {"tokens": rows, "hidden": hidden}, 1
    if config.model_type == "qwen3":
        for count in (heads, kv_heads):
            yield "rmsnorm", {"tokens": rows * count, "hidden": head}, layers
    yield "add_rmsnorm", {"tokens": rows, "hidden": hidden}, 2 * layers
    for inputs, outputs in ((hidden, (heads + 2 * kv_heads) * head), (heads * head, hidden)):
        yield "linear", {"tokens": rows, "inputs": inputs, "outputs": outputs}, layers
    yield "linear", {"tokens": answers, "inputs": hidden, "outputs": vocabulary}, 1
    yield "rope", {"tokens": rows, **of_heads}, layers
    yield "gated_mlp", {"tokens": rows, "hidden": hidden, "inner": config.intermediate_size}, layers
    yield "top_p", {"rows": answers, "vocab": vocabulary}, 1
    if shape.phase == "decode":
        cache = {"slots": shape.slots, "pages": geometry.all_pages, "page": PAGE}
        yield "paged_decode", {"batch": rows, **cache, **of_heads}, layers
    else:
        yield "prefill_attention", {"batch": 1, "length": rows, **of_heads}, layers


def eager_ops(contexts: Mapping[str, ContextSource]) -> Ops:
    return Ops(**{op: context.load().reference for op, context in contexts.items()})


def compiled_ops(contexts: Mapping[str, ContextSource], geometry: Geometry) -> Ops:
    """Each in its baseline's mode, and only at its workloads. Inductor tunes by its own clock."""
    mode = COMPILE_MODES[geometry.device.type]

    def compiled(context: Context) -> Op:
        call, inputs = compiled_for_each_shape(context.reference), context.inputs.values()
        known = [[each.shape(workload.sizes) for each in inputs] for workload in context.workloads]
        return lambda *xs: (
            call(*xs, mode=mode) if [x.shape for x in xs] in known else context.reference(*xs)
        )

    return Ops(**{op: compiled(context.load()) for op, context in contexts.items()})


class Released:
    """Ops as `export` writes them. Until they are trusted, a kernel's failure is raised."""

    def __init__(self, eager: Ops, releases: Mapping[str, Release]) -> None:
        self._files = {
            op: load_module(render_export([release]), f"{release.context.name}.py")
            for op, release in releases.items()
        }
        self.ops = replace(eager, **{op: file.run for op, file in self._files.items()})
        for file in self._files.values():
            file._dispatcher.recovers = False

    @property
    def unused(self) -> list[str]:
        """Those that have left every call to PyTorch."""
        return [op for op, file in self._files.items() if not file.kernel_calls]

    def trust(self) -> None:
        for file in self._files.values():
            file._dispatcher.recovers = True
