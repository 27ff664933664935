"""What a context's own harness does, as the built-in ops use it."""

from functools import cache

import pytest
import torch

from warpsmith.context.variant import Variant
from warpsmith.errors import BrokenContext, InvalidTask
from warpsmith.evaluators.evaluation import Failure, Task
from warpsmith.evaluators.exam import Exam
from warpsmith.evaluators.floor import Floor
from warpsmith.evaluators.machine import describe_device
from warpsmith.kernels.catalog import read_target


@cache
def exam_of(target):
    variant = Variant.parse(workloads=["rows=16,vocab=2048"] if target == "top_p" else [])
    return Exam(Task.of(read_target(target, variant), "cpu", 10), describe_device("cpu"))


def passes(op, function):
    exam = exam_of(op)
    try:
        for case in (*exam.workloads, *exam.probes()):
            case.check([function(*case.inputs)])
    except Failure:
        return False
    return True


def nucleus(logits, p, with_ties=True, extra=0):
    ranked, order = logits.double().softmax(-1).sort(-1, descending=True)
    count = (ranked.cumsum(-1) - ranked < p[:, None]).sum(-1, keepdim=True) + extra
    count = count.clamp(1, logits.shape[1])
    inside = torch.arange(logits.shape[1]) < count
    kept = ranked * (ranked >= ranked.gather(-1, count - 1) if with_ties else inside)
    return torch.empty_like(kept).scatter_(-1, order, kept / kept.sum(-1, keepdim=True)).float()


@pytest.mark.parametrize(
    ("function", "is_right"),
    [
        pytest.param(lambda x, p: nucleus(x, p + 2e-5), True, id="a little more"),
        pytest.param(lambda x, p: nucleus(x, p - 2e-5), True, id="a little less"),
        pytest.param(lambda x, p: nucleus(x, p + 1e-3), False, id="clearly more"),
        pytest.param(lambda x, p: nucleus(x, p, extra=1), False, id="a token more"),
        pytest.param(lambda x, p: nucleus(x, p, extra=-1), False, id="a token less"),
        pytest.param(lambda x, p: nucleus(x, p, with_ties=False), False, id="ties cut"),
        pytest.param(lambda x, p: nucleus(x, p) * torch.nan, False, id="NaN"),
    ],
)
def test_top_p_may_differ_only_on_the_very_edge(function, is_right):
    assert passes("top_p", function) == is_right


def test_the_rounding_to_fp8_is_part_of_the_truth():
    def unrounded(x, weight, scale):
        return (x.double() @ weight.double().T * scale).to(x.dtype)

    assert passes("fp8_linear", exam_of("fp8_linear").context.reference)
    assert not passes("fp8_linear", unrounded)


def test_lengths_reach_both_ends_and_are_the_same_in_timed_draws():
    exam, shares = exam_of("paged_decode"), set()
    for case in exam.probes():
        capacity = case.sizes["slots"] * case.sizes["page"]
        shares |= {
            {1: "one", capacity: "all"}.get(n, n <= capacity) for n in case.inputs[4].tolist()
        }
    assert shares == {"one", "all", True}
    [timed] = exam.workloads
    *_, table, lengths = exam.fresh_inputs(timed)
    assert lengths.tolist() == timed.inputs[4].tolist() == [128, 64]
    assert sorted(table.flatten().tolist()) == list(range(16))
    assert timed.variations == ("rotated",) * 3 + ("none",) * 2


def test_a_tokens_experts_differ_and_timed_draws_use_equally_many():
    exam = exam_of("moe")
    assert all((case.inputs[3].sort().values.diff() > 0).all() for case in exam.probes())
    draws = [exam.fresh_inputs(exam.workloads[0])[3] for _ in range(3)]
    assert (
        len({tuple(sorted(each.flatten().bincount(minlength=8).tolist())) for each in draws}) == 1
    )
    assert not torch.equal(*draws[:2])


@pytest.mark.parametrize(("batch", "most_scores"), [(1, 1), (2, 200), (2, 1 << 27)])
def test_the_truth_of_attention_is_the_same_in_blocks(batch, most_scores):
    context = read_target("prefill_attention").load()
    q, k, v = (torch.randn(batch, heads, 11, 8, dtype=torch.float64) for heads in (6, 2, 2))
    truth = context.harness.truth(q, k, v, most_scores)
    torch.testing.assert_close(truth, context.reference(q, k, v))


def test_a_long_int8_product_does_not_overflow_fp16():
    x, weight = torch.ones(1, 1024).half(), torch.full((2, 1024), 127, dtype=torch.int8)
    reference = read_target("w8a16_linear").load().reference
    assert reference(x, weight, torch.tensor([2**-10, -(2**-9)]).half()).tolist() == [[127, -254]]


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("paged_decode", {"workloads": ["heads=7"]}, "kv_heads must divide heads"),
        ("moe", {"workloads": ["experts=4,chosen=8"]}, "chosen must not exceed experts"),
        ("paged_decode", {"batch_invariant": "slots"}, "No output .* for each of 'slots'"),
    ],
)
def test_an_option_that_leaves_nothing_to_judge_names_its_cure(op, options, message):
    task = Task.of(read_target(op, Variant.parse(**options)), "cpu", 10)
    with pytest.raises(InvalidTask, match=message):
        Exam(task, describe_device("cpu"))


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_an_axis_that_the_output_has_may_be_invariant(batch):
    variant = Variant.parse(workloads=[f"batch={batch}"], batch_invariant="batch")
    exam = Exam(Task.of(read_target("paged_decode", variant), "cpu", 10), describe_device("cpu"))
    assert len(exam.workloads[0].expected[0].truth) == batch


def test_fixed_axes_keep_their_sizes_in_every_case():
    sizes = [case.sizes for case in exam_of("moe").probes()]
    assert {(each["hidden"], each["experts"]) for each in sizes} == {(128, 8)}
    assert {1, 7, 17} <= {each["tokens"] for each in sizes}


def test_the_floor_counts_only_the_visible_part_of_a_cache(monkeypatch):
    monkeypatch.setattr("warpsmith.evaluators.floor.STREAM_BYTES", {"cpu": 1 << 20})
    exam = exam_of("paged_decode")
    demand = Floor(describe_device("cpu")).demand(exam.context, exam.workloads[0])
    keys_and_values, queries_and_output, indices = 2 * 192 * 2 * 64 * 2, 2 * 1024, 8 * (16 + 2)
    assert demand.bytes == keys_and_values + queries_and_output + indices
    assert demand.operations == {"attention": 4 * 192 * 4 * 64}


@pytest.mark.parametrize(
    ("part", "body", "message"),
    [
        ("make_inputs", "1 / 0", "its make_inputs raises ZeroDivisionError"),
        ("make_inputs", "{'y': 1}", "'y' is no input"),
        ("make_inputs", "{'x': torch.ones(3)}", r"x is \[3\], and must be \[16, 256\]"),
        ("truth", "given[0].sin()", "disagrees with itself"),
        ("nearest", "1 / 0", "its nearest raises ZeroDivisionError"),
    ],
)
def test_a_broken_harness_makes_the_task_invalid(context_file, part, body, message):
    path = context_file(more=f"harness=Harness({part}=own)")
    path.write_text(f"def own(*given):\n    return {body}\n{path.read_text()}")
    with pytest.raises(InvalidTask, match=message):
        exam_of(path)


def test_the_harness_is_part_of_the_fingerprint(context_file):
    path, fingerprints = context_file(more="harness=Harness(truth=own)"), set()
    text = path.read_text()
    for body in ("x.tanh()", "x.tanh()  # a comment", "x.tanh() + 0"):
        path.write_text(f"def own(x):\n    return {body}\n{text}")
        fingerprints.add(read_target(path).fingerprint)
    assert len(fingerprints) == 2
    with pytest.raises(BrokenContext, match="define truth with a def"):
        read_target(context_file(more="harness=Harness(truth=lambda x: x)"))


def test_a_graph_is_replayed_on_other_lengths_than_it_was_captured_with():
    exam = exam_of("paged_decode")
    [timed] = exam.workloads
    assert any(not torch.equal(exam.unlike(timed).inputs[4], timed.inputs[4]) for _ in range(5))


@pytest.mark.parametrize("scaled", [lambda top: top / 448, lambda top: top * (1 / 448)])
def test_either_rounding_of_an_fp8_scale_passes(scaled):
    def linear(x, weight, scale):
        token_scale = scaled(x.float().abs().amax(-1, keepdim=True))
        quantized = (x.float() / token_scale).to(weight.dtype).float()
        return (quantized @ weight.float().T * token_scale * scale).to(x.dtype)

    assert passes("fp8_linear", linear)
