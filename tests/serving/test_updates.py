"""Releases on their way into a running engine, and traffic on its way out."""

import itertools
import math
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from warpsmith.errors import BadInput
from warpsmith.kernels.catalog import read_target
from warpsmith.serving.engine import ops, race, wanted
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.messages import Generation
from warpsmith.serving.settings import Settings
from warpsmith.serving.targets import as_last_served, endpoint_contexts
from warpsmith.shipping.export import rule_of
from warpsmith.storage.deployments import recent_deployments
from warpsmith.storage.row import now
from warpsmith.storage.tables import ReleaseRow

GREEDY = Generation((1, 2, 3), 12, temperature=0, ignore_eos=True)
NORM = """
import threading, torch, witness
def build(toolchain):
    witness.builders.append(threading.current_thread().name)
    witness.may_build.wait()
def run(x, weight):
    witness.calls += 1
    return torch.rms_norm(x, weight.shape, weight, 1e-6) {}
"""
MLP = """
import torch
def run(x, gate, up, down):
    return (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T
"""
TOP_P = read_target("top_p").reference + "\nrun = top_p"


@pytest.fixture(autouse=True)
def witness(monkeypatch):
    """Times are made up from the kernels' names, so that no test depends on a clock."""
    noise = itertools.cycle([0.7, 1.6])

    def factor(release):
        name = release.routes[0].entry.candidate.name
        return next(noise) if name == "erratic" else {"fast": 0.5, "faster": 0.25, "slow": 4}[name]

    def step_seconds(batch, runner):
        runner.logits(batch)
        others = (release for op, release in runner.releases.items() if op != "top_p")
        return math.prod(map(factor, others)) * (seen.bias if runner.releases else 1)

    def top_p_seconds(inputs, runner):
        runner.ops.top_p(*inputs)
        return 10 * (factor(runner.releases["top_p"]) if "top_p" in runner.releases else 1)

    monkeypatch.setattr(race, "step_seconds", step_seconds)
    monkeypatch.setattr(race, "top_p_seconds", top_p_seconds)
    seen = SimpleNamespace(builders=[], calls=0, bias=1, may_build=threading.Event())
    seen.may_build.set()
    monkeypatch.setitem(sys.modules, "witness", seen)
    return seen


@pytest.fixture
def start(start_engine):
    return lambda **settings: start_engine(max_batch=4, poll_seconds=0.02, **settings)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def withdraw(database, number):
    with database.transaction() as session:
        session.execute(update(ReleaseRow).filter_by(number=number).values(withdrawn=now()))


def test_a_release_goes_live_while_requests_are_served(
    start, generate, store_release, witness, database
):
    engine = start()
    [before] = generate(engine, GREEDY)
    witness.may_build.clear()
    name = store_release("rmsnorm", NORM.format(""))
    until(lambda: witness.builders)
    assert generate(engine, GREEDY) == [before]  # while it is still compiling
    witness.may_build.set()
    while not engine.status.releases:
        assert generate(engine, GREEDY, GREEDY) == [before] * 2
    calls = witness.calls
    assert generate(engine, GREEDY) == [before]
    assert (witness.calls - calls, len(witness.builders)) == (GREEDY.max_tokens, 1)
    [stored] = recent_deployments(database, 5)
    assert (stored.releases, stored.outcome) == ({name: 1}, "live")
    assert stored.speedup == engine.status.speedup == pytest.approx(2)


@pytest.mark.parametrize(
    ("op", "source", "name", "reason"),
    [
        ("rmsnorm", NORM.format("* 1.01"), "fast", "logits differ"),
        ("rmsnorm", NORM.format("* (torch.nan if len(x) == 2 else 1)"), "fast", "decode of 2"),
        ("rmsnorm", NORM.format(""), "slow", "no clear gain"),
        ("rmsnorm", NORM.format("+ missing"), "fast", "could not run"),
        ("top_p", "def run(logits, p): return logits.softmax(-1)", "fast", "top-p moves"),
    ],
    ids=["wrong", "wrong in one batch", "slow", "broken", "wrong nucleus"],
)
def test_the_gate_refuses(start, generate, store_release, database, op, source, name, reason):
    expected = generate(start(kernels="eager"), GREEDY)
    store_release(op, source, name)
    assert generate(engine := start(), GREEDY) == expected
    assert not engine.status.releases
    assert reason in recent_deployments(database, 1)[0].reason


def test_releases_come_and_go_under_a_running_batch(
    start, generate, store_release, database, device
):
    """On a GPU, graphs are captured and dropped between steps that run ahead of the host."""
    engine = start(device=device)
    asked = [GREEDY._replace(prompt=(7,) * 40), GREEDY, GREEDY._replace(temperature=1, seed=0)]
    expected = generate(engine, *asked)

    def serve_until(releases):
        deadline = time.monotonic() + 120
        while engine.status.releases != releases:
            assert generate(engine, *asked) == expected
            assert time.monotonic() < deadline, recent_deployments(database, 1)
        assert generate(engine, *asked) == expected

    name = store_release("gated_mlp", MLP, device=device)
    serve_until(((name, 1),))
    store_release("gated_mlp", MLP, "faster", device=device)
    serve_until(((name, 2),))
    withdraw(database, 2)
    serve_until(((name, 1),))


def test_one_bad_release_does_not_hold_back_another(start, store_release):
    store_release("rmsnorm", NORM.format("* 2"))
    good = store_release("gated_mlp", MLP)
    assert start().status.releases == ((good, 1),)


def test_a_slower_successor_is_refused_but_a_rollback_is_followed(start, store_release, database):
    name = store_release("rmsnorm", NORM.format(""))
    store_release("rmsnorm", NORM.format("+ 0"), "faster")
    engine = start()
    store_release("rmsnorm", NORM.format("* 1"))
    until(lambda: "with the live ones" in recent_deployments(database, 1)[0].reason)
    assert engine.status.releases == ((name, 2),)
    withdraw(database, 3)
    withdraw(database, 2)
    until(lambda: engine.status.releases == ((name, 1),))
    withdraw(database, 1)
    until(lambda: not engine.status.releases)


def test_a_pin_holds_against_later_releases(start, store_release):
    name = store_release("rmsnorm", NORM.format(""))
    store_release("rmsnorm", NORM.format("+ 0"), "faster")
    assert start(pins={name: 1}).status.releases == ((name, 1),)
    assert start(pins={name: 0}).status.releases == start(kernels="eager").status.releases == ()
    for pins, reason in (({name: 3}, "has no release 3"), ({name + "s": 1}, f"mean {name}")):
        with pytest.raises(BadInput, match=reason):
            start(pins=pins)


def test_the_next_search_takes_the_shapes_that_were_served(
    engine_in_a_thread, generate, llama, database
):
    asked = Settings(model=str(llama), device="cpu")
    before = endpoint_contexts(database, asked)
    with engine_in_a_thread(asked.model_copy(update={"cache_tokens": 800, "chunk": 32})) as engine:
        generate(engine, GREEDY._replace(prompt=(1,) * 20))
    after = endpoint_contexts(database, as_last_served(database, asked))
    workloads = {op: each.load().workloads for op, each in zip(ops.NAMES, after, strict=True)}
    assert {w.sizes["tokens"]: w.weight for w in workloads["gated_mlp"]} == {1: 22, 32: 2}
    assert workloads["paged_decode"][0].sizes["pages"] == 50 + 4
    assert [each.fingerprint for each in after] == [each.fingerprint for each in before]


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_the_workloads_are_the_calls_that_the_engine_makes(
    engine_in_a_thread, generate, small_model, database, monkeypatch, family
):
    from warpsmith.context.axes import sizes_in
    from warpsmith.shipping.dispatch import _is_plain

    def watched(context):
        def call(*inputs):
            declared = context.inputs.values()
            assert all(map(_is_plain, inputs, (each.layouts for each in declared)))
            assert [x.dtype for x in inputs] == [each.dtype for each in declared]
            sizes = sizes_in([each.axes for each in declared], [x.shape for x in inputs])
            calls.add((context.name, *sizes.items()))
            return context.reference(*inputs)

        return call

    calls = set()
    monkeypatch.setattr(
        "warpsmith.serving.engine.updates.eager_ops",
        lambda contexts: ops.Ops(**{op: watched(each.load()) for op, each in contexts.items()}),
    )
    settings = Settings(model=str(small_model(family)), device="cpu", dtype="bf16")
    with engine_in_a_thread(settings) as engine:
        calls.clear()
        generate(engine, Generation((1,) * 20, 3, top_p=0.5, ignore_eos=True))
    contexts = [each.load() for each in endpoint_contexts(database, settings)]
    assert calls == {(c.name, *w.sizes.items()) for c in contexts for w in c.workloads}
    assert Geometry.of(settings).name == f"{family}_bfloat16_serving"


def test_a_rollback_waits_for_no_compiler_and_leaves_no_harm(
    start, generate, store_release, witness, database
):
    expected = generate(start(kernels="eager"), GREEDY)
    witness.harm = 0
    store_release("rmsnorm", NORM.format("+ witness.harm"))
    engine = start()
    witness.harm = math.nan
    assert generate(engine, *[GREEDY._replace(prompt=(1,) * 40)] * 3, GREEDY)[3:] != expected
    witness.may_build.clear()
    store_release("rmsnorm", NORM.format(""), "faster")
    until(lambda: len(witness.builders) == 2)
    withdraw(database, 2)
    withdraw(database, 1)
    until(lambda: not engine.status.releases)
    assert generate(engine, GREEDY) == expected
    witness.may_build.set()


def test_a_faster_top_p_is_not_blamed_for_steps_that_it_does_not_touch(
    start, store_release, witness
):
    witness.bias = 1.2
    store_release("top_p", TOP_P)
    status = start().status
    assert (len(status.releases), status.speedup) == (1, 1)


@pytest.mark.parametrize(
    ("norm", "top_p", "kept"), [("fast", "slow", "rmsnorm"), ("erratic", "faster", "top_p")]
)
def test_a_gain_in_one_kind_of_step_hides_no_loss_in_the_other(
    start, store_release, norm, top_p, kept
):
    names = {
        "rmsnorm": store_release("rmsnorm", NORM.format(""), norm),
        "top_p": store_release("top_p", TOP_P, top_p),
    }
    assert start(max_context=32, chunk=16).status.releases == ((names[kept], 1),)


def test_a_call_is_not_charged_for_the_caches_that_another_has_emptied(monkeypatch):
    clock = itertools.accumulate([0, 0.005, 0, 0.001, 0, 0.001])
    monkeypatch.setattr(race, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    assert race._seconds(lambda: None, "cpu") == pytest.approx(0.001)


def test_the_largest_step_is_searched_for_but_does_not_hold_up_the_gate(small_model):
    folder = small_model(max_position_embeddings=8192)
    geometry = Geometry.of(Settings(model=str(folder), device="cpu"))
    workloads = ops.contexts_of(geometry, {})["paged_decode"].load().workloads
    assert [each.sizes["slots"] for each in workloads] == [64, 64, 512]
    assert max(shape.slots for shape in ops.main_shapes(geometry, {})) == 64


def test_polling_loads_a_release_only_once(store_release, llama, database, monkeypatch):
    def find_release(*asked):
        loads.append(asked)
        return load(*asked)

    load, loads = wanted.find_release, []
    monkeypatch.setattr(wanted, "find_release", find_release)
    geometry = Geometry.of(Settings(model=str(llama), device="cpu"))
    polled = wanted.Wanted(database, geometry, ops.contexts_of(geometry, {}))
    for number in (1, 2):
        store_release("gated_mlp", MLP)
        assert [polled.releases()["gated_mlp"].number for _ in range(3)] == [number] * 3
    assert len(loads) == 2


def test_a_release_for_other_sizes_is_named(start, store_release, monkeypatch):
    monkeypatch.setattr(
        "warpsmith.shipping.export.rule_of",
        lambda *a: rule_of(*a)._replace(ranges={"tokens": (999, 999)}),
    )
    store_release("gated_mlp", MLP)
    start(note=(notes := []).append)
    assert "No kernel of gated_mlp is verified at these sizes" in notes[-1]
