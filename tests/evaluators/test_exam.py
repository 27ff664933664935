import pytest
import torch

from warpsmith.errors import InvalidTask
from warpsmith.evaluators.evaluation import Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.inputs import families
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.truth import InFp64
from warpsmith.kernels.catalog import read_target


def exam_of(path):
    return Exam(Task.of(read_target(path), "cpu", 10), describe_device("cpu"))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return x @ x", "it raises RuntimeError"),
        ("return x.sum().item()", "it returns a float"),
        ("return x + torch.randn_like(x)", "random"),
        ("return torch.randint(9, x.shape)", "it is random"),
        ("return x.max(1)", "it returns a torch.return_types.max"),
        ("return x.relu_()", "changes its input x"),
        ("return x * 0 + 1", "the output for other inputs would pass"),
        ("return x * torch.nan", "the output for other inputs would pass"),
        ("return x.clone()", "a copy of x would pass"),
    ],
)
def test_a_task_that_proves_nothing_is_refused(context_file, body, reason):
    with pytest.raises(InvalidTask, match=reason):
        exam_of(context_file(body))


def test_a_workload_beyond_the_memory_is_refused(context_file):
    with pytest.raises(InvalidTask, match="does not fit"):
        exam_of(context_file(workloads='[{"rows": 1 << 24, "columns": 1 << 24}]'))


def test_a_reference_that_needs_multiples_gets_odd_multiples(context_file):
    exam = exam_of(context_file("return x.view(len(x), -1, 2).sum(-1)"))
    assert {case.family for case in exam.probes()} == set(families(exam.context))
    assert {case.sizes["columns"] % 4 for case in exam.probes()} == {2}


def test_bounded_values_stay_within_their_bounds(context_file):
    inputs = '{"x": Tensor("rows", "columns", dtype=torch.float32, values=Uniform(1, 2))}'
    exam = exam_of(context_file("return x.log()", inputs))
    assert all(1 <= case.inputs[0].min() <= case.inputs[0].max() <= 2 for case in exam.probes())


def test_no_two_exams_share_their_inputs(context_file):
    first, second = (exam_of(context_file()).workloads[0].inputs[0] for _ in range(2))
    assert not torch.equal(first, second)


def test_the_truth_promotes_the_casts_inside_a_reference():
    def reference(x):
        total = torch.zeros(1)
        total += x.float().to(torch.bfloat16) / 3
        return total

    with InFp64():
        assert reference(torch.ones(1, dtype=torch.bfloat16)).item() == 1 / 3


def test_sizes_at_which_no_input_is_valid_are_not_asked_for(context_file):
    inputs = '{"x": Tensor("rows", "columns", dtype=torch.int64, values=Integers(1, "columns"))}'
    exam = exam_of(context_file("return x * 3", inputs))
    assert list(exam.probes())
    assert all(case.sizes["columns"] > 1 for case in exam.probes())


def test_exact_ties_do_not_make_a_reference_unstable(context_file):
    inputs = '{"x": Tensor("rows", "columns", dtype=torch.float32, values=Integers(1, 9))}'
    exam = exam_of(context_file("return x.cumsum(1).gather(1, x.argmax(1, True))", inputs))
    assert exam.workloads[0].expected[0].tolerance.largest < 1e-4
