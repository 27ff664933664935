import math

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from warpsmith.evaluators.counters import metrics, read_report, with_counters
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.naming import demangled, short_name
from warpsmith.evaluators.occupancy import Multiprocessor
from warpsmith.evaluators.profile import Kernel, Profile
from warpsmith.evaluators.spills import spills_in
from warpsmith.evaluators.taming import tamed_profile
from warpsmith.evaluators.timeline import MAX_KERNELS, gpu_profile
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import library_kernels, read_target

H100 = Multiprocessor((9, 0), threads=2048, registers=65536, shared_bytes=233472)
TWO_WORKLOADS = '[{"rows": 16, "columns": 256}, {"rows": 32, "columns": 512}]'
DIES_UNDER_THE_PROFILER = """
import os, sys
def run(x):
    frame = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == "profile":
            os._exit(1)
    return x.tanh()
"""


def event(category, name, start, length, facts):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "tid": 1,
        "ts": start,
        "dur": length,
        "args": facts,
    }


def op(name, link, start, length):
    return event("cpu_op", name, start, length, {"External id": link})


def launch(name, link, start, length):
    facts = {"grid": [4, 2, 1], "block": [128, 1, 1], "registers per thread": 128}
    facts |= {"shared memory": 0, **({"External id": link} if link else {})}
    return event("kernel", name, start, length, facts)


def examine(evaluator, path, source):
    entry = Entry(candidate=Candidate(name="k", source=source, origin="user"))
    return evaluator.examine(Task.of(read_target(path), "cpu", 60), entry)


def softmax_task():
    return Task.of(read_target("softmax"), "cpu", 120)


def test_a_kernel_belongs_to_the_outermost_op_that_launched_it():
    events = [
        op("aten::addmm", 2, 1, 5),
        op("aten::linear", 1, 0, 10),
        op("Torch-Compiled Region: 0/0", 3, 20, 10),
        op("triton_poi_fused_0", 4, 21, 2),
        launch("gemm", 2, 100, 6),
        launch("triton_poi_fused_0", 4, 110, 1),
        launch("mine(float*)", None, 120, 1),
        launch("mine(float*)", None, 130, 2),
    ]
    profile = gpu_profile(events, H100, {"mine(float*)": 24})
    assert [(k.name, k.op, k.time, k.launches, k.spilled_bytes) for k in profile.kernels] == [
        ("gemm", "aten::linear", 6, 1, None),
        ("triton_poi_fused_0", "torch.compile", 1, 1, None),
        ("mine", "", 3, 2, 24),
    ]
    assert {(k.blocks, k.threads, k.occupancy) for k in profile.kernels} == {(8, 128, 0.25)}
    assert profile.own_share == 0.3


def test_too_many_kernels_are_lumped_and_keep_their_shares():
    launches = [launch(f"k{n}", n % 2, n, 1) for n in range(100)]
    profile = gpu_profile([op("aten::mm", 1, 0, 1), *launches], H100, {})
    assert (len(profile.kernels), profile.time, profile.own_share) == (MAX_KERNELS, 100, 0.5)


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "share"),
    [(256, 32, 0, 1), (32, 16, 0, 0.5), (256, 255, 0, 0.125), (128, 32, 100_000, 0.125)],
)
def test_the_scarcest_resource_sets_the_occupancy(threads, registers, shared, share):
    assert H100.occupancy(threads, registers, shared) == share


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_softmax", "_softmax"),
        ("_Z4rowsIfLi128EEvPT_", "rows<float, 128>"),
        ("_ZN12_GLOBAL__N_14rowsEPf", "rows"),
        ("void at::native::map<4, at::f(int)::{lambda()#1}>(int)", "map"),
        ("Memcpy DtoD (Device -> Device)", "Memcpy DtoD"),
    ],
)
def test_a_kernel_has_a_short_name(symbol, name):
    assert short_name(demangled(symbol)) == name


@pytest.mark.parametrize(
    "fault", [{"time": math.nan}, {"time": math.inf}, {"blocks": -1}, {"name": 3}, {"launches": 0}]
)
def test_an_impossible_profile_is_dropped(fault):
    assert tamed_profile({"kernels": [{"name": "k", "op": "", "time": 1} | fault]}) == Profile()


def test_a_name_cannot_steer_a_terminal():
    [kernel] = tamed_profile({"kernels": [{"name": "\x1b\n|k" * 999, "op": "", "time": 1}]}).kernels
    assert set(kernel.name) == {"k"}
    assert len(kernel.name) < 100


@triton.jit
def hoard(x):
    places = x + tl.arange(0, 16384)
    values = tl.load(places)
    tl.store(places, values / tl.sum(values))


def test_spills_are_read_from_a_binary(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    source = triton.compiler.ASTSource(hoard, {"x": "*fp32"})
    kernel = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 4, "maxnreg": 32})
    (tmp_path / "k.cubin").write_bytes(kernel.asm["cubin"])
    assert spills_in(tmp_path / "k.cubin")["hoard"] > 0


def test_counters_go_to_the_kernel_of_that_name_in_that_call():
    def row(*cells):
        return ",".join(f'"{cell}"' for cell in cells)

    def counted(symbol, dram):
        values = {"gpu__dram": dram, "op_ld": "8", "op_st": "0", "long_scoreboard": "1,200.5"}
        cells = (next((v for k, v in values.items() if k in name), "n/a") for name in names)
        return row(0, symbol, "(8, 1, 1)", *cells)

    names = metrics((9, 0))
    lines = ["==PROF== Connected", row("ID", "Kernel Name", "Grid Size", *names), row("", "", "")]
    for dram in (50, 75):
        lines += [counted("_ZN2at4cuda11spin_kernelEl", 0), counted("_Z4minePf", dram)]
    profile = Profile(kernels=[Kernel(name=name, op="", time=1) for name in ("mine", "Memset")])
    mine, memset = with_counters(profile, read_report("\n".join(lines))[1]).kernels
    found = mine.counters.model_dump(exclude_none=True)
    assert found == {"dram": 0.75, "load_efficiency": 0.25, "stall": "long_scoreboard"}
    assert memset.counters is None


def test_each_workload_has_a_profile_of_pytorchs_ops(evaluator, context_file):
    source = "def run(x):\n    return x.neg().tanh().neg()"
    profiles = examine(evaluator, context_file(workloads=TWO_WORKLOADS), source).profiles
    found = [[(kernel.op, kernel.launches) for kernel in each.kernels] for each in profiles]
    assert found == [[("aten::neg", 2), ("aten::tanh", 1)]] * 2


def test_a_death_under_the_profiler_is_no_verdict(evaluator, context_file):
    evaluation = examine(evaluator, context_file(workloads=TWO_WORKLOADS), DIES_UNDER_THE_PROFILER)
    assert evaluation.verdict == "correct", evaluation.reason
    assert (len(evaluation.timings), evaluation.profiles) == (2, (Profile(), Profile()))


def test_a_tuned_kernel_is_its_own(evaluator, device):
    for language in evaluator.device().languages:
        entry = Entry(candidate=library_kernels("softmax")[language])
        profile = evaluator.tune(softmax_task(), entry).profiles[0]
        assert profile.own_share > 0.5
        if device == "cuda":
            kernel = max(profile.kernels, key=lambda each: each.time)
            assert kernel.registers and kernel.occupancy and kernel.spilled_bytes is not None


def test_counters_are_read_or_their_absence_is_explained(evaluator, device):
    entry = Entry(candidate=library_kernels("softmax")["triton"])
    evaluation = evaluator.profile(softmax_task(), entry)
    assert (evaluation.stage, evaluation.verdict) == ("profile", "correct")
    if device == "cpu":
        assert (evaluation.profiles, evaluation.reason) == ((), "only a GPU has counters")
    elif not evaluation.profiles:
        pytest.skip(evaluation.reason)
    for profile in evaluation.profiles:
        assert all(kernel.counters.dram and kernel.counters.stall for kernel in profile.kernels)
