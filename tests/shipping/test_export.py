import ast
import inspect
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from warpsmith import Workload
from warpsmith.context.module import load_module
from warpsmith.context.variant import Variant
from warpsmith.kernels.catalog import read_target
from warpsmith.shipping.embedding import readable_literal
from warpsmith.shipping.export import render_export
from warpsmith.storage.records import Route

# It answers with its configuration, so that a test can see what ran.
TELLTALE = "def run(x, tag):\n    return tag\n"
RANGES = {"rows": (2, 32), "columns": (64, 256)}


@pytest.fixture
def exported(context_file, winner, release):
    def load(source=TELLTALE, context=None, **device):
        def route(rows):
            won = winner(source, RANGES, {"tag": f"near {rows}"})
            workload = Workload({"rows": rows, "columns": 256})
            return Route(workload=workload, runs="winner", entry=won.entry, lead=won.lead)

        eager = Route(workload=Workload({"rows": 5, "columns": 256}), runs="eager")
        context = context or read_target(context_file())
        text = render_export([release(context, [route(2), route(16), eager], **device)])
        return load_module(text, "exported.py")

    return load


@pytest.mark.parametrize(
    ("rows", "tag"), [(2, "near 2"), (4, "near 2"), (7, "near 16"), (32, "near 16")]
)
def test_a_size_in_range_goes_to_the_winner_of_the_nearest_workload(exported, rows, tag):
    assert exported().run(x=torch.randn(rows, 64)) == tag


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(torch.randn(33, 256), id="above the range"),
        pytest.param(torch.randn(1, 256), id="below the range"),
        pytest.param(torch.randn(0, 256), id="empty"),
        pytest.param(torch.randn(5, 256), id="a workload where eager is best"),
        pytest.param(torch.randn(2, 16, 256), id="another rank"),
        pytest.param(torch.randn(16, 256).double(), id="another dtype"),
        pytest.param(torch.randn(256, 16).T, id="transposed"),
        pytest.param(torch.randn(256).expand(16, 256), id="stride 0"),
        pytest.param(torch.randn(16 * 256 + 1)[1:].view(16, 256), id="misaligned"),
        pytest.param(torch.randn(16, 256).to_sparse(), id="sparse"),
        pytest.param(
            torch.randn(16, 256).as_subclass(type("Sub", (torch.Tensor,), {})), id="subclass"
        ),
    ],
)
def test_any_other_input_goes_to_the_reference(exported, x):
    torch.testing.assert_close(exported().run(x), x.tanh(), rtol=0, atol=0)


def test_gradients_flow_through_the_reference(exported):
    run, x = exported().run, torch.randn(16, 256, requires_grad=True)
    run(x).sum().backward()
    torch.testing.assert_close(x.grad, 1 - x.tanh() ** 2)
    with torch.no_grad():
        assert run(x) == "near 16"


@pytest.mark.parametrize(
    "transform",
    [
        lambda run, x: torch.vmap(run)(x[None])[0],
        lambda run, x: torch.autocast("cpu")(run)(x),
        lambda run, x: torch.compile(run, backend="eager", fullgraph=True)(x),
    ],
    ids=["vmap", "autocast", "compile"],
)
def test_under_a_transform_the_reference_runs(exported, transform):
    x = torch.randn(16, 256)
    assert torch.equal(transform(exported().run, x), x.tanh())


def test_a_meta_tensor_goes_to_the_reference(exported):
    assert exported().run(torch.empty(16, 256, device="meta")).is_meta


def test_another_kind_of_device_gets_the_reference_and_a_warning(exported):
    x = torch.randn(16, 256)
    with pytest.warns(UserWarning, match="are for Z80"):
        assert torch.equal(exported(kind="Z80").run(x), x.tanh())


def test_a_kernel_that_cannot_be_built_fails_warmup_but_not_run(exported, monkeypatch):
    monkeypatch.setenv("CXX", "absent")
    module = exported("def build(toolchain):\n    toolchain.cpp('')\n" + TELLTALE)
    with pytest.raises(RuntimeError, match="CXX names 'absent'"):
        module.warmup()
    x = torch.randn(16, 256)
    with pytest.warns(UserWarning, match="PyTorch takes over"):
        assert torch.equal(module.run(x), x.tanh())


def test_further_parameters_keep_their_signature_and_their_effect(exported, context_file):
    context = read_target(context_file("return x * scale", parameters="x, scale=2"))
    run, x = exported(context=context).run, torch.randn(16, 256)
    assert str(inspect.signature(run)) == "(x, scale=2)"
    assert run(x) == "near 16"
    assert torch.equal(run(x, scale=3), x * 3)


def test_releases_of_an_outdated_reference_are_left_out(context_file, winner, release):
    def released(body, kind):
        won = winner(f"run = {kind!r}")
        workload = Workload({"rows": 16, "columns": 256})
        route = Route(workload=workload, runs="winner", entry=won.entry, lead=won.lead)
        return release(read_target(context_file(body)), [route], kind=kind)

    releases = [
        released("return x.sin()", "A"),
        released("return x.cos()", "B"),
        released("return x.cos()", "C"),
    ]
    rules = load_module(render_export(releases), "exported.py").RULES
    assert [rule.device for rule in rules] == ["B", "C"]


@given(st.text(st.sampled_from("'\"\\\n\r\t\0\x0c a") | st.characters(codec="utf-8")))
def test_any_source_survives_being_embedded(text):
    assert ast.literal_eval(readable_literal(text)) == text


def test_warmup_passes_only_values_that_the_context_allows(exported, context_file):
    inputs = '{"x": Tensor("rows", "columns", dtype=torch.int64, values=Integers(3, 9))}'
    source = (
        "seen = set()\ndef run(x, tag):\n    seen.update(x.unique().tolist())\n    return seen\n"
    )
    module = exported(source, read_target(context_file("return x + 1", inputs)))
    module.warmup()
    assert module.run(torch.full((2, 64), 8)) == {3, 8}


def test_a_kernelbench_problem_falls_back_with_the_weights_that_it_is_given(release):
    context = read_target(str(Path(__file__).parents[1] / "evaluators/targets/norm_problem.py"))
    route = Route(workload=Workload({}), runs="eager")
    run = load_module(render_export([release(context, [route])]), "exported.py").run
    model = load_module(context.problem.text, "problem.py").Model(128).eval()
    x = torch.randn(3, 128)
    assert torch.equal(run(x, *model.parameters(), *model.buffers()), model(x))


def test_a_problems_number_reaches_the_kernel_only_with_the_judged_value(tmp_path, winner, release):
    relu = (Path(__file__).parents[1] / "evaluators/targets/relu_problem.py").read_text()
    scaled = (
        relu.replace("self, x", "self, x, s").replace("(x)", "(x) * s").replace("4)]", "4), 2.5]")
    )
    (tmp_path / "scaled.py").write_text(scaled)
    won = winner(TELLTALE, config={"tag": "kernel"})
    route = Route(workload=Workload({}), runs="winner", entry=won.entry, lead=won.lead)
    text = render_export([release(read_target(str(tmp_path / "scaled.py")), [route])])
    run, x = load_module(text, "exported.py").run, torch.rand(16, 1024)
    assert run(x) == run(x, 2.5) == "kernel"
    assert torch.equal(run(x, 3.0), 3 * x)


def test_a_change_to_an_input_is_never_made_twice(exported, context_file):
    context = read_target(context_file("x.add_(1)", more="constraints=Constraints(mutates=('x',))"))
    x = torch.zeros(16, 256)
    with pytest.raises(ZeroDivisionError):
        exported("def run(x, tag):\n    x.add_(1)\n    1 / 0\n", context).run(x)
    assert x.unique().tolist() == [1]


def test_only_the_declared_layouts_reach_a_winner(exported, context_file):
    inputs = '{"x": Tensor("rows", "columns", dtype=torch.float32, layouts=("sliced",))}'
    module = exported(context=read_target(context_file(inputs=inputs)))
    module.warmup()
    merged = torch.randn(16, 777)
    assert module.run(merged[:, 1:257]) == module.run(torch.randn(16, 256)) == "near 16"
    for other in (merged[:, :512:2], merged[0, :256].expand(16, 256), torch.randn(256, 16).T):
        assert torch.equal(module.run(other), other.tanh())


def test_an_output_is_as_contiguous_as_when_it_was_timed(context_file, winner, release):
    won = winner("def run(x):\n    return x.tanh().mT.contiguous().mT", RANGES, {})
    lead = won.lead.model_copy(update={"contiguous": (True,)})
    workload = Workload({"rows": 16, "columns": 256})
    route = Route(workload=workload, runs="winner", entry=won.entry, lead=lead)
    text = render_export([release(read_target(context_file()), [route])])
    assert load_module(text, "exported.py").run(torch.randn(16, 256)).is_contiguous()


def test_scaled_axes_are_dispatched_on_and_warmed_up(context_file, winner, release):
    inputs = '{"x": Tensor("n", dtype=torch.float32), "w": Tensor("n/4", dtype=torch.float32)}'
    context = read_target(context_file("return x[::4] * w", inputs, '[{"n": 8}]', "x, w"))
    won = winner("def run(x, w):\n    return len(x) / len(w)", {"n": (4, 16)})
    route = Route(workload=Workload({"n": 8}), runs="winner", entry=won.entry, lead=won.lead)
    module = load_module(render_export([release(context, [route])]), "exported.py")
    module.warmup()
    assert module.run(torch.ones(12), torch.ones(3)) == 4
    assert module.run(torch.ones(11), torch.ones(3)).tolist() == [1, 1, 1]


def test_an_invariant_file_warns_when_a_call_goes_to_pytorch(exported, context_file):
    module = exported(context=read_target(context_file(), Variant(batch_invariant="rows")))
    with pytest.warns(UserWarning, match="not batch invariant"):
        module.run(torch.randn(33, 256))


def test_a_warmup_gives_each_row_distinct_indices(winner, release):
    source = "def run(x, gate_up, down, experts, weights):\n    raise ValueError(experts.tolist())"
    context = read_target("moe")
    sizes = {**context.load().cpu_workloads[0].sizes, "tokens": 5}
    won = winner(source, {axis: (size, size) for axis, size in sizes.items()})
    route = Route(workload=Workload(sizes), runs="winner", entry=won.entry, lead=won.lead)
    with pytest.raises(ValueError, match=r"\[\[0, 1\], \[2, 3\], \[4, 5\], \[6, 7\], \[0, 1\]\]"):
        load_module(render_export([release(context, [route])]), "exported.py").warmup()


def test_each_of_many_compiled_workloads_is_compiled_once(context_file, release, monkeypatch):
    graphs, compile_with = [], torch.compile

    def counting(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, mode, dynamic: compile_with(f, dynamic=dynamic, backend=counting),
    )
    workloads = [Workload({"rows": rows, "columns": 256}) for rows in range(2, 14)]
    routes = [Route(workload=workload, runs="compiled") for workload in workloads]
    module = load_module(render_export([release(read_target(context_file()), routes)]), "many.py")
    module.warmup()
    assert len(graphs) == 12
    x = torch.randn(13, 256)
    assert torch.equal(module.run(x), x.tanh())
    assert len(graphs) == 12
