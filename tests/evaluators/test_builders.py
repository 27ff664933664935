"""Builders see no GPU, so they work the same on a machine that has none."""

import base64
import io
import os
import zipfile
from contextlib import closing

import pytest

from warpsmith.evaluators.builders import Builders
from warpsmith.evaluators.builds import Builds
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.order import Order
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.sandbox.landlock import Landlock
from warpsmith.workers.pipeline import planned_calls

KERNEL = """
import pathlib, torch, triton, triton.language as tl

@triton.jit
def triple(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 3 * tl.load(x + at, at < n), at < n)

def cubins():
    return len(list(pathlib.Path.home().glob(".triton/**/*.cubin")))
"""
PLAIN = """
def run(x, block=1024):
    y = torch.empty_like(x)
    triple[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), block)
    return y
"""
AUTOTUNED = """
tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (128, 256, 512)], key=[])(triple)
def run(x):
    assert x.is_cuda and torch.cuda.get_device_properties(x.device).multi_processor_count
    y = torch.empty(x.shape, device="cuda")
    with torch.cuda.device(x.device):
        tuned[(1,)](x.contiguous(), y, x.numel())
    return y
"""
REFUSES_TO_COMPILE = """
def run(x):
    before, y = cubins(), torch.empty_like(x)
    triple[(triton.cdiv(x.numel(), 4096),)](x, y, x.numel(), 4096)
    assert cubins() == before
    return y
"""


@pytest.fixture(scope="module")
def builders():
    with closing(Builders()) as builders:
        yield builders


@pytest.fixture
def task(context_file):
    return Task.of(read_target(context_file("return 3 * x")), "cpu", 60)


def build(builders, task, source, configs=(None,), device=None, probes=False, **more):
    if device is None or device.type == "cpu":
        device = describe_device("cpu").model_copy(update={"type": "cuda", "architecture": "sm_90"})
    calls = planned_calls(task, with_probes=probes)
    fields = {"problem": None, "timeout": 60, **more}
    order = Order(source=source, configs=configs, calls=calls, device=device, **fields)
    return builders.submit(order).result()


def cubins(builds):
    names = zipfile.ZipFile(io.BytesIO(base64.b64decode(builds))).namelist()
    return sum(name.endswith(".cubin") for name in names)


def test_each_configuration_is_compiled_though_one_is_broken(builders, task):
    configs = [{"block": block} for block in (128, 100, 256)]
    assert cubins(build(builders, task, KERNEL + PLAIN, configs)) == 2


def test_declared_configurations_are_compiled_as_far_as_ordered(builders, task):
    source = KERNEL + PLAIN + "CONFIGS = [{'block': n} for n in (64, 128, 256)]"
    assert cubins(build(builders, task, source, further=1)) == 2


def test_an_autotuned_kernel_that_asks_about_its_gpu_is_compiled(builders, task):
    assert cubins(build(builders, task, KERNEL + AUTOTUNED)) == 3


def test_an_examination_compiles_nothing_that_was_built_for_it(builders, evaluator, task):
    source = KERNEL + REFUSES_TO_COMPILE
    entry = Entry(candidate=Candidate(name="k", source=source, origin="user"))
    assert evaluator.examine(task, entry).verdict == "crashed"
    builds = build(builders, task, source, device=evaluator.device(), probes=True)
    evaluation = evaluator.examine(task, entry, builds)
    assert evaluation.verdict == "correct", evaluation.reason


@pytest.mark.parametrize("source", ["while True: pass", "import os; os.abort()", "def run(:"])
def test_a_build_that_fails_gives_nothing_and_spoils_nothing(builders, task, source):
    assert build(builders, task, source, timeout=1) == ""
    assert cubins(build(builders, task, KERNEL + PLAIN)) == 1


def test_builders_work_under_landlock_too(task, monkeypatch):
    if obstacle := Landlock().obstacle():
        pytest.skip(obstacle)
    monkeypatch.setenv("WARPSMITH_SANDBOX", "landlock")
    with closing(Builders()) as confined:
        assert cubins(build(confined, task, KERNEL + PLAIN)) == 1


def test_builds_keep_their_times_and_move_to_another_home(tmp_path, monkeypatch):
    index = ".triton/cache/key/__grp__kernel.json"
    first, second = tmp_path / "first", tmp_path / "second"
    (first / index).parent.mkdir(parents=True)
    (first / index).write_text(f"{first}/.triton/cache/key/kernel.cubin")
    os.utime(first / index, ns=(1_700_000_000_123_456_789,) * 2)
    monkeypatch.setenv("HOME", str(first))
    builds = Builds().pack()
    monkeypatch.setenv("HOME", str(second))
    Builds().unpack(builds)
    assert (second / index).read_text() == f"{second}/.triton/cache/key/kernel.cubin"
    assert (second / index).stat().st_mtime_ns == (first / index).stat().st_mtime_ns


def test_a_pack_holds_only_what_is_new(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".triton").mkdir()
    builds = Builds()
    for name in ("first.cubin", "second.cubin"):
        (tmp_path / ".triton" / name).touch()
        assert cubins(builds.pack()) == 1
    assert builds.pack() == ""


def test_calls_are_planned_only_at_sizes_that_a_scaled_axis_divides(context_file):
    inputs = '{"x": Tensor("n", dtype=torch.float32), "w": Tensor("n/4", dtype=torch.float32)}'
    path = context_file("return x[::4] * w", inputs, '[{"n": 64}]', "x, w")
    calls = planned_calls(Task.of(read_target(path), "cuda", 1), with_probes=True)
    assert len(calls) > 1
    assert all(x.shape[0] == 4 * w.shape[0] for x, w in calls)
