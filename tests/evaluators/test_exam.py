import math
from contextlib import suppress
from functools import partial
from random import Random

import pytest
import torch

from warpsmith.errors import InvalidTask
from warpsmith.evaluators.case import draw_case
from warpsmith.evaluators.evaluation import Entry, Failure, Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.inputs import families
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.truth import InFp64
from warpsmith.kernels.candidate import Candidate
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
        ("return x.view(torch.int32) & 255", "the bits of a float"),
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


def tensor(axes='"rows", "columns"', dtype="float32", more=""):
    return f'{{"x": Tensor({axes}, dtype=torch.{dtype}, {more})}}'


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("return x.where(x != -1000, 9).tanh()", tensor(more="special=(-1000,)")),
        ("return (x == 300) * x.cumsum(1)", tensor(more="values=Integers(299, 302)")),
        ("return torch.nn.functional.hardshrink(x, 0.5)", tensor(dtype="bfloat16")),
        ("return x.floor()", tensor(dtype="bfloat16")),
    ],
)
def test_a_jump_at_an_exact_value_neither_drops_a_case_nor_widens_it(context_file, body, inputs):
    exam = exam_of(context_file(body, inputs))
    cases = [*exam.workloads, *exam.probes(only="special")]
    assert all(case.expected[0].tolerance.largest < 0.03 for case in cases)


def test_special_values_that_cannot_be_tried_are_refused(context_file):
    inputs = tensor(dtype="int64", more="values=Integers(0, 9), special=(99,)")
    with pytest.raises(InvalidTask, match="special values"):
        exam_of(context_file("return torch.arange(9.0)[x]", inputs))


def test_a_scalar_gets_its_special_value(context_file):
    inputs = tensor()[:-1] + ', "s": Tensor(dtype=torch.float32, special=(0,))}'
    exam = exam_of(context_file("return x + s", inputs, parameters="x, s"))
    assert {case.inputs[1].item() for case in exam.probes(only="special")} == {0}


def test_probes_shrink_for_a_large_output_too(context_file):
    exam = exam_of(context_file("return x @ x.T", tensor('"rows", 4'), '[{"rows": 2048}]'))
    assert max(case.elements for case in exam.probes(only="large")) < 2048 * 2048


@pytest.mark.parametrize("result", ["({}.softmax(-1) > 0.004)", "({} * 1000).round().int()"])
def test_more_accurate_integers_and_bools_pass(context_file, result):
    exam = exam_of(context_file(f"return {result.format('x')}", tensor(dtype="bfloat16")))
    case = exam.workloads[0]
    assert case.check([exam.context.reference(case.inputs[0].float())]) == 0
    with pytest.raises(Failure):
        case.check([exam.context.reference(case.inputs[0] * 1.1)])


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("return x.float() > 0", tensor(dtype="float8_e4m3fn")),
        ("return (x.sigmoid() * 999).to(torch.uint16)", tensor()),
        ("return x.mT.view(-1) * 2", tensor(more='layouts=("transposed",)')),
        ("return x.contiguous(), x.sin()", tensor(more='layouts=("sliced", "contiguous")')),
    ],
)
def test_the_reference_passes_its_own_exam(evaluator, context_file, body, inputs):
    task = Task.of(read_target(context_file(body, inputs)), "cpu", 60)
    candidate = Candidate(name="k", source=f"import torch\ndef run(x):\n    {body}", origin="user")
    evaluation = evaluator.examine(task, Entry(candidate=candidate))
    assert evaluation.verdict == "correct", evaluation.reason


@pytest.mark.parametrize("extreme", [torch.argmax, torch.argmin])
def test_some_row_has_its_extreme_at_each_end(context_file, extreme):
    exam = exam_of(context_file(inputs=tensor("8, 65536"), workloads="[{}]"))
    [case] = exam.probes(only="peaked")
    assert {0, 65535} <= set(extreme(case.inputs[0], 1).tolist())


def test_a_softmax_in_base_two_passes_draw_after_draw(context_file, monkeypatch):
    context = read_target(context_file("return x.softmax(-1)")).load()
    monkeypatch.setattr(
        "warpsmith.evaluators.expecting.secret_seed", partial(Random(0).getrandbits, 63)
    )
    generator = torch.Generator().manual_seed(0)
    for _ in range(100):
        case = draw_case(context, {"rows": 16, "columns": 2048}, "very negative", generator)
        scaled = case.inputs[0] * math.log2(math.e)
        powers = (scaled - scaled.amax(1, True)).exp2()
        assert case.check([powers / powers.sum(1, True)]) <= 1


@pytest.mark.parametrize(
    ("body", "tf32_passes"),
    [
        ("return torch.conv1d(x, w)", True),
        ("return torch.conv_transpose1d(x, w, groups=2)", True),
        ("return torch.conv1d(x, w[:, :1], groups=16)", False),
        ("return w[..., 0] @ x", False),
    ],
)
def test_tf32_passes_just_where_pytorch_may_use_it(context_file, monkeypatch, body, tf32_passes):
    def passes(narrow):
        with suppress(Failure):
            return case.check([context.reference(*(x.to(narrow).float() for x in case.inputs))]) < 1
        return False

    monkeypatch.setattr("warpsmith.evaluators.truth.convolves_in_tf32", lambda _: True)
    inputs = tensor("4, 16, 64")[:-1] + ', "w": Tensor(16, 16, 3, dtype=torch.float32)}'
    context = read_target(context_file(body, inputs, "[{}]", "x, w")).load()
    case = draw_case(context, {}, "typical", torch.Generator().manual_seed(0))
    assert (passes(torch.float16), passes(torch.bfloat16)) == (tf32_passes, False)  # 10 bits, and 7


@pytest.mark.parametrize(
    ("body", "is_tried"),
    [("return x.prod(-1)", True), ("return x.cumprod(-1)", True), ("return x.relu()", False)],
)
def test_values_near_one_are_tried_where_an_output_vanishes(context_file, body, is_tried):
    exam = exam_of(context_file(body, tensor("64, 2048"), "[{}]"))
    assert any(exam.probes(only="near one")) == is_tried


@pytest.mark.parametrize(
    ("body", "telling"),
    [
        ("x.softmax(-1)", set()),
        ("x.softmax(-1).nan_to_num(0.0)", {"masked"}),
        ("x.masked_fill(x == 0, -torch.inf).softmax(-1)", {"zero-holding"}),
    ],
)
def test_masked_rows_and_zeros_tell_a_softmax_from_its_look_alikes(context_file, body, telling):
    exam = exam_of(context_file(f"return {body}", tensor(more="special=(-torch.inf,)")))
    failed = set()
    for case in (case for family in ("masked", "zero-holding") for case in exam.probes(family)):
        assert not case.expected[0].truth.isnan().any()
        try:
            case.check([case.inputs[0].softmax(-1)])
        except Failure:
            failed.add(case.family)
    assert failed == telling
