import codecs
import shutil
import unicodedata

import pytest
import torch

from warpsmith import Workload
from warpsmith.agent.bench import read_folder
from warpsmith.context.module import load_module
from warpsmith.context.source import ContextSource
from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput, InvalidTask
from warpsmith.kernels.catalog import read_target

X = {"shape": ["rows", "width"], "dtype": "float32"}
SCALE = {"shape": None, "dtype": "float32"}
BIAS = {"shape": ["width"], "dtype": "float32"}
AXES = {"rows": {"type": "var"}, "width": {"type": "const", "value": 32}}


def running(body, parameters="x, scale, bias"):
    return f"import torch\n\ndef run({parameters}):\n    {body}\n"


def at(*workloads):
    return Variant.parse(workloads=workloads)


@pytest.mark.parametrize("sol", [False, True])
def test_a_definition_is_a_context_with_its_scalar_fixed(scaled, sol):
    context = read_target(scaled(rows=(8, 4, 8), sol=sol)).load()
    assert context.workloads == (Workload({"rows": 4}, 1), Workload({"rows": 8}, 2))
    assert {name: x.axes for name, x in context.inputs.items()} == {
        "x": ("rows", 32),
        "bias": (32,),
    }
    assert context.reference(torch.full((1, 32), 4.0), torch.ones(32)).unique().tolist() == [3]


def test_a_folder_or_a_workload_file_names_its_definition(scaled):
    path = scaled(rows=range(1, 21), sol=True)
    few, every = read_target(path.parent), read_target(path.with_name("workload.jsonl"))
    sizes = [each.sizes["rows"] for each in few.load().workloads]
    assert (len(sizes), sizes[0], sizes[-1]) == (8, 1, 20)
    assert sum(each.weight for each in few.load().workloads) == len(every.load().workloads) == 20


def test_a_scalar_that_differs_is_an_input_with_each_workloads_value(scaled, cases):
    first, second, *others = cases(read_target(scaled(scales=(0.5, 3.0))))
    assert [case.inputs[1].item() for case in (first, second)] == [0.5, 3.0]
    assert {case.inputs[1].item() for case in others} <= {0.5, 3.0}
    x, _, bias = second.inputs
    second.check([3 * x + bias])


def test_a_reference_gets_its_inputs_by_name_where_their_order_differs(scaled):
    path = scaled(reference=running("return x * scale + bias", "bias, x, scale"))
    y = read_target(path).load().reference(torch.full((1, 32), 4.0), torch.ones(32))
    assert y.unique().tolist() == [3]


def test_recorded_indices_are_the_only_ones_tried_and_outlive_their_files(
    segments, cases, tmp_path
):
    offsets = [[0, 2, 9], [0, 7, 9], [0, 1, 1, 9]]
    stored = read_target(segments(*offsets)).model_dump_json()
    shutil.rmtree(tmp_path / "blob")
    source = ContextSource.model_validate_json(stored)
    assert [each.weight for each in source.load().workloads] == [2, 1]
    seen = [case.inputs[1].tolist() for case in cases(source)]
    assert seen[:2] == [offsets[0], offsets[2]] and all(each in offsets for each in seen)
    make = source.load().harness.make_inputs
    torch.manual_seed(0)
    unusual = {int(make({"total": 9, "ends": 3}, False)["indptr"][1]) for _ in range(20)}
    assert unusual == {2, 7}


def test_other_workloads_keep_the_fingerprint_and_another_scalar_changes_it(scaled, segments):
    path = segments([0, 2, 9], [1, 1, 3, 9])
    assert read_target(path).fingerprint == read_target(path, at("count=3")).fingerprint
    usual = read_target(scaled()).fingerprint
    assert read_target(scaled(), at("rows=100")).fingerprint == usual
    assert read_target(scaled(scales=[2.0])).fingerprint != usual


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, r"line 1: inputs.indptr: the file ./blob/0.safetensors is missing"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"junk", "cannot read .*0.safetensors"),
    ],
)
def test_a_tensor_file_that_is_not_there_is_named(segments, tmp_path, content, cause):
    path, file = segments([0, 2, 9]), tmp_path / "blob" / "0.safetensors"
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(BadInput, match=cause):
        read_target(path)


def test_indices_are_never_made_up(segments):
    with pytest.raises(BadInput, match="indptr comes from a file"):
        read_target(segments([0, 2, 9]), at("total=20"))
    with pytest.raises(BadInput, match=r"inputs\.indptr: these integers may be indices"):
        read_target(segments(), at("total=9,count=2,ends=3"))
    with pytest.raises(BadInput, match=r"line 1: the constraint `total == indptr"):
        read_target(segments([0, 2, 8]))


def test_no_size_that_a_constraint_rules_out_is_tried(scaled, cases):
    tried = cases(read_target(scaled(rows=(8, 64), constraints=["rows % 4 == 0"])))
    sizes = {case.sizes["rows"] for case in tried}
    assert sizes > {8, 64} and all(size % 4 == 0 for size in sizes)


def test_custom_inputs_get_all_axes_and_keep_their_structure(scaled, cases):
    custom = (
        "def make(axes, device):\n"
        "    x = torch.randn(axes['twice'] // 2, axes['width'], device=device)\n"
        "    return {'x': x, 'scale': 0.25, 'bias': (torch.arange(axes['width']) == 3).float()}\n"
    )
    path = scaled(
        sol=True,
        axes=AXES | {"twice": {"type": "expr", "expression": "2 * rows"}},
        reference=running("return x * scale + bias") + custom,
        custom_inputs_entrypoint="make",
        workload={"inputs": {name: {"type": "custom"} for name in ("x", "scale", "bias")}},
    )
    tried = cases(read_target(path))
    for case in tried:
        x, bias = case.inputs
        assert bias.nonzero().tolist() == [[3]] and case.variations == ("rotated", "none")
        case.check([x / 4 + bias])
    assert {case.sizes["rows"] for case in tried} > {4, 8}
    assert max(case.inputs[0].abs().max() for case in tried) > 30


def test_an_axis_that_is_an_expression_has_its_size(scaled, cases):
    path = scaled(
        sol=True,
        axes=AXES | {"more": {"type": "expr", "expression": "rows + 1"}},
        inputs={"x": X | {"shape": ["more", "width"]}, "scale": SCALE, "bias": BIAS},
        reference=running("return x[1:] * scale + bias"),
    )
    assert {len(case.inputs[0]) for case in cases(read_target(path))} == {5, 9}


def test_names_decide_the_values_in_sol_execbench_alone(scaled, cases):
    changes = {
        "inputs": {"causal_mask": X | {"shape": ["rows", "rows"]}, "scale": SCALE, "rstd": X},
        "reference": running("return causal_mask.softmax(-1) @ rstd", "causal_mask, scale, rstd"),
    }
    for case in cases(read_target(scaled(sol=True, **changes))):
        mask, rstd = case.inputs
        assert torch.equal(mask < -1e30, torch.ones_like(mask).triu(1).bool()) and rstd.min() > 0
    mask, rstd = cases(read_target(scaled(**changes)))[0].inputs
    assert mask.all() and rstd.min() < 0


@pytest.mark.parametrize(("stated", "used"), [(0.05, 0.05), (1e-9, None), (3.0, 0.25)])
def test_a_stated_tolerance_holds_where_rounding_can_meet_it(scaled, stated, used):
    path = scaled(sol=True, workload={"tolerance": {"max_rtol": stated, "max_atol": 1}})
    assert read_target(path).load().constraints.tolerance == used


def test_an_input_that_the_reference_changes_is_found_behind_a_branch(scaled):
    body = "if bias.max() > 0:\n        x[bias.argmax()] += bias\n    return x * scale"
    path = scaled(rows=[1 << 20], reference=running(body))
    assert read_target(path).load().constraints.mutates == ("x",)


def test_a_random_reference_is_refused_as_such(scaled, cases):
    reference = running("return torch.multinomial(x.softmax(-1), 32, True)")
    changes = {"reference": reference, "outputs": {"y": X | {"dtype": "int64"}}}
    with pytest.raises(InvalidTask, match=r"random, as it calls multinomial\(\)"):
        read_target(scaled(op_type="sampling", **changes))
    with pytest.raises(InvalidTask, match="it is random"):
        cases(read_target(scaled(**changes)))
    assert read_target(scaled(op_type="sampling")).name == "scaled"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rows": ()}, "no workloads. Pass --workload rows=SIZE"),
        ({"workload": {"axes": {"rowz": 4}}}, "line 1: .*no axis 'rowz'.*rows"),
        ({"workload": {"axes": {"rows": 4, "width": 8}}}, "width is 8 here, but 32"),
        ({"workload": {"axes": {"rows": "many"}}}, 'line 1: axes.rows is "many"'),
        ({"workload": {"inputs": {"x": {"type": "custom"}}}}, "no .custom_inputs_entrypoint"),
        ({"workload": {"inputs": {}}}, "line 1: inputs.scale is missing, .*made up"),
        (
            {"workload": {"tolerence": {}}},
            'line 1: "tolerence" would be ignored. Write "tolerance"',
        ),
        ({"constraint": ["rows > 4"]}, '"constraint" would be ignored. Write "constraints"'),
        (
            {"inputs": {"x": X, "scale": SCALE, "bias": BIAS | {"dtype": "int64"}}},
            "line 1: inputs.bias is missing, .*Record these indices",
        ),
        ({"scales": ["0.5"]}, "inputs.scale.value: '0.5' is no finite number"),
        ({"axes": AXES | {"width": {"type": "const"}}}, 'axes.width: .*needs "value"'),
        ({"outputs": {"y": X | {"dtype": "flaot32"}}}, "outputs.y.dtype: .*float32"),
        ({"outputs": {"y": X | {"shape": ["row"]}}}, "outputs.y.shape: 'row' is no axis"),
        ({"outputs": {"y": BIAS}}, r"outputs.y: .*\[32\], but the reference returns .*\[4, 32\]"),
        ({"constraints": ["rows > 4"]}, "line 1: the constraint `rows > 4` does not hold"),
        ({"reference": running("return (")}, "reference, line 4"),
        ({"reference": running("return x", "x")}, r"it takes \(x\)"),
        ({"reference": "import absent\n" + running("return x")}, "line 1: .*Install that"),
    ],
)
def test_a_fault_is_named_with_its_file_and_place(scaled, changes, cause):
    with pytest.raises(BadInput, match=rf"scaled\.json.*{cause}"):
        read_target(scaled(**changes))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").replace("\\n", "\\r\\n").encode(),
        lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
        lambda text: unicodedata.normalize("NFD", text).encode(),
        lambda text: text.replace("float32", "FP32").rstrip().encode("utf-16"),
    ],
)
def test_the_way_in_which_files_were_saved_changes_nothing(scaled, tmp_path, saved):
    path = scaled(sol=True, name="größe")
    usual, folder = read_target(path), tmp_path / "my 问题 'x'"
    folder.mkdir()
    for file in path.parent.iterdir():
        (folder / file.name).write_bytes(saved(file.read_text(encoding="utf-8")))
    again = read_target(folder / "definition.json")
    assert (again.name, again.fingerprint) == ("größe", usual.fingerprint)
    assert again.load().workloads == usual.load().workloads


def test_a_bench_takes_the_definitions_in_a_folder_and_not_their_solutions(
    scaled, solution, tmp_path
):
    scaled(name="traced"), scaled(name="bare", rows=()), solution({"main.py": "run = 0"})
    scaled(name="sol", sol=True).with_name("kernel.py").write_text("raise SystemExit")
    found, refused = read_folder(tmp_path, "*.py", Variant())
    assert [each.name for each in found] == ["traced", "sol"]
    assert list(refused) == ["definitions/norm/bare.json"]
    assert [each.name for each in read_folder(tmp_path, "s*", Variant())[0]] == ["sol"]


def test_a_misspelt_key_does_not_discard_a_lines_inputs(scaled):
    path = scaled(sol=True, workload={"uuid": "1", "tolerance": {"max_atol": 1}})
    assert read_target(path).name == "scaled"
    file = path.with_name("workload.jsonl")
    file.write_text(file.read_text().replace('"inputs"', '"input"'))
    with pytest.raises(BadInput, match=r'line 1: "input" would be ignored\. Write "inputs"'):
        read_target(path)


@pytest.mark.parametrize("name", ["context", "_run", "_reference", "_as_declared", "_torch"])
def test_a_reference_may_give_its_variables_any_name(scaled, name):
    for start, use in ((f"{name} = 4", name), (f"def {name}(): return 4", f"{name}()")):
        source = read_target(scaled(reference=f"{start}\n" + running(f"return x * scale + {use}")))
        for function in (source.load().reference, load_module(source.reference, "r.py")._reference):
            assert function(torch.full((1, 32), 2.0), torch.ones(32)).unique().tolist() == [5]


@pytest.mark.parametrize("drawn", ["torch.rand(()).item()", "torch.rand((), device=device)"])
def test_a_custom_scalar_that_is_random_is_an_input(scaled, drawn):
    custom = f"def _make_inputs(axes, device):\n    return {{'scale': 2 + {drawn}}}\n"
    changes = {
        "reference": running("return x * scale + bias") + custom,
        "custom_inputs_entrypoint": "_make_inputs",
    }
    path = scaled(workload={"inputs": {"scale": {"type": "custom"}}}, **changes)
    context = read_target(path).load()
    scales = {context.harness.make_inputs({"rows": 4}, True)["scale"].item() for _ in range(3)}
    assert list(context.inputs) == ["x", "scale", "bias"]
    assert len(scales) > 1 and all(2 <= scale <= 3 for scale in scales)
    with pytest.raises(BadInput, match=r'inputs\.x is missing.*"custom"'):
        read_target(scaled(workload={"inputs": {}}, **changes))
