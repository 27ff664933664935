import pytest
import torch

from warpsmith.context.problem import Solution
from warpsmith.context.variant import Variant
from warpsmith.context.weights import construct
from warpsmith.errors import BadInput, BrokenContext, InvalidTask
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.catalog import read_target


@pytest.fixture
def problem(tmp_path):
    def read(
        forward, inputs="[torch.rand(8, 64)]", layers="pass", parameters="x", dtype=None, **options
    ):
        path = tmp_path / "7_My problem.py"
        path.write_text(
            "import torch\nfrom torch import nn\n"
            "class Model(nn.Module):\n"
            f"    def __init__(self):\n        super().__init__()\n        {layers}\n"
            f"    def forward(self, {parameters}):\n        return {forward}\n"
            f"def get_inputs():\n    return {inputs}\n"
            "def get_init_inputs():\n    return []\n"
        )
        return read_target(str(path), Variant.parse(dtype, **options))

    return read


def exam_of(context):
    return Exam(Task.of(context, "cpu", 10), describe_device("cpu"))


def test_dtype_casts_floats_and_leaves_integers(problem):
    inputs = "[torch.rand(8, 64), torch.randint(8, (5,))]"
    context = problem("self.a(x)[i]", inputs, "self.a = nn.Linear(64, 4)", "x, i", "bf16")
    assert context.name == "7_My_problem_bfloat16"
    assert [(each.name, each.dtype) for each in context.inputs] == [
        ("x", "bfloat16"),
        ("i", "int64"),
        ("a_weight", "bfloat16"),
        ("a_bias", "bfloat16"),
    ]
    assert exam_of(context).workloads[0].expected[0].dtype == torch.bfloat16


def test_the_model_is_in_eval_mode(problem):
    [case] = exam_of(problem("self.a(x) * 2", layers="self.a = nn.Dropout()")).workloads
    assert torch.equal(case.expected[0].truth, 2 * case.inputs[0].double())


def test_a_number_among_the_inputs_is_part_of_the_reference(problem):
    [case] = exam_of(problem("x * s", "[torch.rand(8, 64), 3.0]", parameters="x, s")).workloads
    assert torch.equal(case.expected[0].truth, 3 * case.inputs[0].double())


def test_signed_inputs_are_tried_only_inside_the_domain(problem):
    def signs(forward):
        return any(case.inputs[0].min() < 0 for case in exam_of(problem(forward)).probes())

    assert signs("x.tanh()")
    assert not signs("x.log()")


def test_a_triangular_input_stays_triangular(problem):
    exam = exam_of(problem("x @ x", "[torch.rand(64, 64).triu()]"))
    assert [case.inputs[0].tril(-1).any() for case in exam.probes()] == [False] * 10
    assert exam.workloads[0].variations == ("scaled",)


def test_an_output_that_never_changes_is_an_invalid_task(problem):
    with pytest.raises(InvalidTask, match="proves nothing"):
        exam_of(problem("x.amax(1, True) - x.amax(1, True).mean(1, True)"))


def test_a_broken_problem_is_reported_at_its_line(problem):
    with pytest.raises(BrokenContext, match="line 6: AttributeError"):
        problem("x", layers="nn.Lynear()")


def test_a_problem_takes_no_other_workloads(problem):
    with pytest.raises(BadInput, match="names no axes"):
        problem("x", workloads=["n=1"])


def test_a_solutions_plain_tensors_are_cast_too(problem):
    class ModelNew(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.packed = torch.eye(2)

        def forward(self, x):
            return self.packed

    solution = Solution(ModelNew, problem("x.relu()", dtype="bf16").problem)
    solution.construct(1, "cpu")
    assert solution(None).dtype == torch.bfloat16


def test_a_weight_is_redrawn_before_a_constructor_can_repack_it():
    def make():
        layers = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.MultiheadAttention(4, 1)])
        torch.nn.init.zeros_(layers[0].bias.data)
        layers.packed = torch.cat([layers[0].bias, layers[1].in_proj_bias])
        return layers

    layers = construct(make, seed=1)
    assert layers.packed.all()
    assert torch.equal(layers.packed, torch.cat([layers[0].bias, layers[1].in_proj_bias]))


def test_a_problem_that_needs_a_package_says_so(tmp_path):
    (path := tmp_path / "problem.py").write_text("import absent\nclass Model: pass\n")
    with pytest.raises(BrokenContext, match=r"line 1: .*'absent'\. Install that package"):
        read_target(path)


@pytest.mark.parametrize("name", ["_make", "_model", "_reference"])
def test_a_problem_may_give_its_variables_any_name(tmp_path, name):
    (path := tmp_path / "named.py").write_text(
        f"import torch\n{name} = 4\n"
        f"class Model(torch.nn.Module):\n    def forward(self, x): return x * {name}\n"
        "def get_inputs(): return [torch.rand(2)]\ndef get_init_inputs(): return []\n"
    )
    assert read_target(path).load().reference(torch.ones(2)).tolist() == [4, 4]
