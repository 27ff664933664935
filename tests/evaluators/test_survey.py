import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.evaluators.floor import best_rate, peak_rate
from warpsmith.evaluators.generated import MAX_CHARACTERS, trimmed
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.operations import count_operations
from warpsmith.evaluators.sandboxing import kernel_policy
from warpsmith.evaluators.seat import Seat
from warpsmith.evaluators.survey import Demand
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.sandbox.bubblewrap import Bubblewrap
from warpsmith.sandbox.landlock import Landlock
from warpsmith.sandbox.sandbox import Sandbox

GUEST = Path(__file__).parents[1] / "sandbox"
KERNEL = (Path(__file__).parent / "targets" / "inductor_kernel.txt").read_text()
MODULE = f"""
import torch
doubled = async_compile.triton('doubled', '''{KERNEL}''', device_str='cuda')
class Runner:
    def call(self, args):
        x, = args
        assert_size_stride(x, (4,), (1,))
        doubled.run(x, 4)
        del x
def benchmark_compiled_module():
    pass
"""
PRECOMPILES = f"""
import triton, torch._inductor
from warpsmith.evaluators.precompilers import AbsentGpu, Precompilers
Precompilers((9, 0), 2).assist_inductor()
triton.runtime.driver.set_active(AbsentGpu((9, 0)))
torch._inductor.runtime.triton_helpers.set_driver_to_gpu = lambda: None
from torch._inductor.codecache import PyCodeCache
result = []
triton.knobs.compilation.listener = lambda **facts: result.append(facts["cache_hit"])
PyCodeCache.load({KERNEL!r}).doubled.precompile(warm_cache_only=True)
"""


def test_a_survey_studies_pytorch_and_travels_to_an_empty_cache(
    evaluator, device, context_file, tmp_path, monkeypatch
):
    path = context_file("return (x @ x.T).tanh() + 1")
    task = Task.of(read_target(path), "cpu", 60)
    survey = evaluator.baseline(task)
    [study], [baseline] = survey.studies, survey.baselines
    assert study.demand.operations == {"product": 2 * 16 * 16 * 256}
    assert baseline.floor == study.demand.floor > 0
    assert {"aten::matmul", "aten::tanh"} <= {kernel.op for kernel in study.eager.kernels}
    assert {kernel.op for kernel in study.compiled.kernels} == {"torch.compile"}
    [output] = study.outputs
    assert (output.shape, output.dtype) == ((16, 16), "float32")
    assert 0 < output.mean_error < 0.01
    assert "tanh" in study.generated and "def call(args)" in study.generated
    assert evaluator.baseline(task).studies[0].generated == study.generated

    monkeypatch.setenv("WARPSMITH_HOME", str(tmp_path))
    with closing(Evaluator(device)) as fresh:
        fresh._rivals.take_artifacts(evaluator._exam, survey.artifacts)
        [graph] = tmp_path.glob("cache/inductor/fxgraph/*/*/*")
        if device == "cuda":  # a CPU's libraries are built again, which takes 20 s
            assert fresh.baseline(task, survey.artifacts).studies[0].generated == study.generated
            assert list(tmp_path.glob("cache/inductor/fxgraph/*/*/*")) == [graph]


@pytest.mark.parametrize(
    ("times", "bound"), [((3, 2, 1), "memory"), ((2, 3, 1), "arithmetic"), ((1, 2, 3), "launches")]
)
def test_the_floor_is_the_longest_of_its_parts(times, bound):
    parts = dict(zip(("memory", "arithmetic", "launch"), times, strict=True))
    demand = Demand(bytes=1, operations={}, **parts)
    assert (demand.floor, demand.bound) == (3, bound)


@pytest.mark.parametrize(
    ("times", "rate"), [({10: 100, 20: 400, 40: 6400}, 40), ({10: 100_000}, 0.02)]
)
def test_products_grow_to_their_best_rate_unless_they_are_slow(times, rate):
    assert peak_rate(times.__getitem__, (10, 20, 40)) == rate


def test_broken_artifacts_are_ignored(evaluator, context_file):
    survey = evaluator.baseline(Task.of(read_target(context_file()), "cpu", 60), "broken")
    assert survey.baselines[0].compiled
    assert survey.rates.operations_per_microsecond == {}


def test_generated_code_loses_its_boilerplate():
    code = trimmed([MODULE])
    assert code.startswith("def doubled(")
    assert code.endswith("def call(args):\n    x, = args\n    doubled.run(x, 4)")
    assert not any(word in code for word in ("import", "@", "#", "assert", "benchmark"))


def test_long_kernels_leave_room_for_the_call():
    long = MODULE.replace("    tl.store(", "    x = x + 1\n" * 3000 + "    tl.store(")
    code = trimmed([long])
    assert MAX_CHARACTERS - 100 < len(code) <= MAX_CHARACTERS
    assert code.endswith("doubled.run(x, 4)")


@pytest.mark.parametrize("function", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("options", ["", "stride=2, padding=3", "dilation=2, padding=1, groups=2"])
def test_a_convolution_counts_the_products_that_reach_its_output(context_file, function, options):
    shape = (4, 2, 3, 2) if "groups" in options else (4, 4, 3, 2)
    body = f"return torch.nn.functional.{function}(x, x.new_ones({shape}), {options})"
    inputs = '{"x": Tensor(2, 4, 9, 7, dtype=torch.float32)}'
    context, x = read_target(context_file(body, inputs, "[{}]")).load(), torch.ones(2, 4, 9, 7)
    assert count_operations(context, [x]) == {"convolution": 2 * context.reference(x).sum()}


@pytest.mark.parametrize(("causal", "pairs"), [(False, 64), (True, 36)])
def test_attention_counts_the_pairs_that_it_may_see(context_file, causal, pairs):
    body = f"return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal={causal})"
    inputs = '{"x": Tensor(1, 2, 8, 16, dtype=torch.float32)}'
    context = read_target(context_file(body, inputs, "[{}]")).load()
    assert count_operations(context, [torch.ones(1, 2, 8, 16)]) == {"attention": 128 * pairs}


@pytest.mark.parametrize(
    ("kind", "precision", "rate"),
    [
        ("product", None, 375),
        ("attention", None, 375),
        ("convolution", None, 400),
        ("product", "tf32", 400),
        ("product", "float16", 750),
    ],
)
def test_work_is_priced_at_the_best_rate_that_is_exact_enough(kind, precision, rate):
    assert best_rate({"float32": 50, "tf32": 400, "bfloat16": 750}, kind, precision) == rate


@pytest.mark.parametrize("isolation", [Bubblewrap(), Landlock()], ids=lambda each: each.name)
def test_inductor_finds_what_the_precompilers_built(isolation, monkeypatch):
    if obstacle := isolation.obstacle():
        pytest.skip(obstacle)
    monkeypatch.setenv("WARPSMITH_SANDBOX", isolation.name)
    policy = kernel_policy("cpu")
    path = {"PYTHONPATH": os.pathsep.join(map(str, [GUEST, *policy.import_path()]))}
    readable = (*policy.readable, GUEST)
    policy = replace(
        policy, module="guest", readable=readable, environment=policy.environment | path
    )
    with closing(Sandbox(policy)) as sandbox:
        hits = sandbox.spawn().ask({"code": PRECOMPILES}, 120)["result"]
    assert len(hits) > 1 and all(hits)


def test_a_baseline_that_was_started_ahead_serves_the_next_session(device, tmp_path):
    source = "CONFIGS = [{'block': 1}]\ndef run(x): ..."
    sandbox = Sandbox(kernel_policy(device, cache=tmp_path))
    with closing(Seat(describe_device(device), sandbox)) as seat:
        for name in ("first", "second"):
            seat.get_ready()
            started = seat._starting
            seat.get_ready()
            session = seat.session(Candidate(name=name, source=source, origin="baseline"), 60)
            assert session._child is started
            assert session.configs == ({"block": 1},)
