"""What a search starts with: the library's kernels, and the winners of any context."""

from pathlib import Path

import pytest
import torch

from warpsmith.agent.library import MOST_BORROWED, library_proposals
from warpsmith.agent.precedents import precedents
from warpsmith.context.module import load_module
from warpsmith.context.variant import Variant
from warpsmith.evaluators.evaluation import Entry, Evaluation, Lead, Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, op_names, read_target
from warpsmith.shipping.export import render_export
from warpsmith.storage.journal import Journal, add_run
from warpsmith.storage.queries import current_releases
from warpsmith.storage.records import Attempt, Route

SWIGLU = (Path(__file__).parents[2] / "examples" / "swiglu_cpp.py").read_text()
NORM = "return w * (x * (x.float().pow(2).mean(-1, keepdim=True) + 1e-05).rsqrt()).to(x.dtype)"
BLEND = "return a * (b.square() + {eps}).rsqrt(), a - b"  # like no op of the library
BLEND_KERNEL = """import torch
CONFIGS = [{"rows": 1}, {"rows": 2}]
def run(a, b, rows=0):
    if len(a) > rows > 0:
        return tuple(map(torch.cat, zip(*map(run, a.split(rows), b.split(rows)))))
    assert a.ndim == 2 and a.is_contiguous() and b.is_contiguous()
    return a / (b * b + 1e-6).sqrt(), a - b
"""


@pytest.fixture
def target(context_file):
    def write(body, name="mine", **axes):
        def declared(axes):
            return axes if isinstance(axes, str) else f"Tensor(*{axes}, dtype=torch.bfloat16)"

        inputs = ", ".join(f"{name}={declared(each)}" for name, each in axes.items())
        sizes = {axis: 4 for axis in "bt" if f"'{axis}'" in inputs}
        return context_file(body, f"dict({inputs})", [sizes], ", ".join(axes), name=name)

    return write


@pytest.fixture
def blend(target):
    return target(BLEND.format(eps=1e-6), "blend", a=("t", 64), b=("t", 64))


def release(database, history, *sources, config=None):
    """The first wins by most."""
    routes = []
    for n, source in enumerate(sources):
        times = {"time": 10 + n, "lower_bound": 1.1, "wall": 1, "baseline_wall": 1}
        ranges = dict.fromkeys(history.task.workloads[0].sizes, (1, 8))
        baseline = history.baselines[0]
        lead = Lead(workload=0, baseline=baseline, evidence="clock", ranges=ranges, **times)
        candidate = Candidate(name="reply_1", source=source, origin="model")
        entry = Entry(candidate=candidate, config=config or {})
        workload = history.task.workloads[0]
        routes.append(Route(workload=workload, runs="winner", entry=entry, lead=lead))
    run = add_run(database, "optimize", history.task, history.device, history.plan)
    Journal(database, run).add_release(routes)


def proposed(history, database):
    return [entry.candidate for entry in library_proposals(history, database)]


@pytest.mark.parametrize("variant", [Variant(), Variant(dtype="float16")], ids=["bf16", "fp16"])
def test_a_built_in_op_gets_its_own_kernels_and_no_others(story, target, database, variant):
    release(database, story(target=target("return x.softmax(1)", x=("t", "b"))), "run = 1")
    history = story(device={"languages": ("triton", "cuda", "cpp")})
    for op in op_names():
        history.task = Task.of(read_target(op, variant), "cuda", 1)
        assert proposed(history, database) == list(library_kernels(op).values())


def test_a_winner_serves_another_context_through_an_adapter(story, target, blend, database):
    release(database, story(target=blend), BLEND_KERNEL)
    sliced = "Tensor('b', 't', 64, dtype=torch.bfloat16, layouts=('contiguous', 'sliced'))"
    body = "return [config - y0, config / (y0**2 + 1e-4) ** 0.5]"  # names that the adapter likes
    history, notes = story(target=target(body, y0=sliced, config=sliced)), []
    [entry] = library_proposals(history, database, notes.append)
    assert "a winner of blend, with 0.0001 as epsilon" in notes[-1]
    module = load_module(entry.candidate.source, "kernel.py")
    inputs = (torch.randn(3, 5, 128) / 100).chunk(2, -1)
    wanted = history.task.context.load().reference(*inputs)
    assert len(module.CONFIGS) == 2
    for config in module.CONFIGS:
        torch.testing.assert_close(module.run(*inputs, **config), wanted)


@pytest.mark.parametrize(
    ("body", "axes", "device"),
    [
        (BLEND.format(eps=1e-6).replace("a - b", "a + b"), ("t", 64), None),
        (BLEND.format(eps=1e-6), ("t", 128), None),
        (BLEND.format(eps=1e-6), ("t", 64), {"type": "cpu", "kind": "Some CPU"}),
    ],
    ids=["another formula", "another fixed size", "another type of device"],
)
def test_a_winner_is_not_tried_for(story, target, blend, database, body, axes, device):
    release(database, story(target=blend), BLEND_KERNEL)
    assert proposed(story(target=target(body, a=axes, b=axes), device=device), database) == []


def test_a_winner_follows_its_context_to_a_new_epsilon(story, target, blend, database):
    release(database, story(target=blend), BLEND_KERNEL)
    assert [each.source for each in proposed(story(target=blend), database)] == [BLEND_KERNEL]
    edited = target(BLEND.format(eps=1e-5), "blend", a=("t", 64), b=("t", 64))
    assert proposed(story(target=edited), database)[-1].source == BLEND_KERNEL.replace("-6", "-05")


def test_only_the_best_few_winners_are_borrowed(story, target, blend, database):
    sources = [f"{BLEND_KERNEL}RANK = {n}\n" for n in range(MOST_BORROWED + 1)]
    release(database, story(target=blend, device={"kind": "Another GPU"}), *sources)
    twin = target(BLEND.format(eps=1e-6), a=("t", 64), b=("t", 64))
    assert [each.source for each in proposed(story(target=twin), database)] == sources[:-1]


def test_a_context_that_no_longer_loads_is_passed_over(story, target, blend, database):
    earlier = story(target=blend)
    context = earlier.task.context.model_copy(update={"text": "import a_package_that_has_gone"})
    earlier.task = earlier.task.model_copy(update={"context": context})
    release(database, earlier, BLEND_KERNEL)
    swapped = target(BLEND.format(eps=1e-6), b=("t", 64), a=("t", 64))
    assert proposed(story(target=swapped), database) == []


def test_a_kernel_is_known_again_behind_an_adapter(story, target, database):
    first = story(target=target(NORM, "first", x=("b", "t", 64), w=(64,)))
    [adapted] = proposed(first, database)
    release(database, first, adapted.source)
    body = "return torch.nn.functional.rms_norm(x, (64,), w, 1e-4)"
    second = story(target=target(body, w=(64,), x=("b", "t", 64)))
    [candidate] = proposed(second, database)
    assert (candidate.name, candidate.origin) == ("rmsnorm_triton", "library")

    def shown():
        return [each.context for each in precedents(second, database)]

    assert "rmsnorm" in shown()
    evaluation = Evaluation(stage="examine", verdict="correct", reason="")
    second.add(Attempt(candidate=candidate, evaluation=evaluation))
    assert "rmsnorm" not in shown()


def test_an_export_builds_and_configures_a_kernel_behind_its_adapter(story, target, database):
    cpu = describe_device("cpu").model_dump()
    rows, tokens = ("t", "b"), ("b", "t", 8)
    first = target("return torch.nn.functional.silu(g) * u", "first", g=rows, u=rows)
    release(database, story(target=first, device=cpu), SWIGLU)
    mine = story(target=target("return u * g * g.sigmoid()", u=tokens, g=tokens), device=cpu)
    candidate = proposed(mine, database)[-1]
    assert candidate.origin == "release"
    config = load_module(candidate.source, "kernel.py").CONFIGS[-1]
    release(database, mine, candidate.source, config=config)
    exported = load_module(render_export(current_releases(database, "mine")), "mine.py")
    u, g = (torch.randn(3, 5, 8, dtype=torch.bfloat16) for _ in range(2))
    torch.testing.assert_close(exported.run(u, g), u * torch.nn.functional.silu(g))
    assert exported.kernel_calls.total() == 1
