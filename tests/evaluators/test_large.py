"""With the share of memory that counts as large turned down, small tensors take the same paths."""

import pytest
import torch

from warpsmith.evaluators import expected, memory
from warpsmith.evaluators.answer import answer
from warpsmith.evaluators.evaluation import Entry, Failure, Task
from warpsmith.evaluators.truth import Truth
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(memory, "LARGE_SHARE", 0)
    monkeypatch.setattr(memory, "CHUNK_ELEMENTS", 1 << 12)
    monkeypatch.setattr(expected, "CHUNK_ELEMENTS", 1 << 12)


@pytest.mark.parametrize(
    ("body", "in_pieces"),
    [
        ("return x.softmax(-1) + w", True),
        ("return x @ w", True),
        ("return x.softmax(0) + w", False),
        ("return x / x.norm() + w", False),
        ("return x / len(x) + w", False),
        ("return x + w + torch.arange(len(x))[:, None]", False),
        ("return (x * w).sum()", False),
    ],
)
def test_the_truth_is_cut_up_only_where_rows_stand_alone(context_file, body, in_pieces):
    square = 'Tensor("n", "n", dtype=torch.float32)'
    counting = f"reference.rows = len(x)\n{body}"
    path = context_file(counting, f'{{"x": {square}, "w": {square}}}', '[{"n": 64}]', "x, w")
    context = read_target(path).load()
    inputs = [torch.randn(64, 64), torch.randn(64, 64)]
    [truth] = Truth(context, inputs, answer(context, inputs).tensors).outputs()
    assert (context.reference.rows < 64) == in_pieces
    assert torch.equal(truth, context.reference(*(x.double() for x in inputs)).float())


@pytest.mark.parametrize("shape", [(3, 10_000), (5000, 2), (40, 300)])
def test_a_wrong_value_is_located_in_any_chunk(shape):
    y = torch.randn(shape)
    truth = expected.Expected(y.double(), y, [], [y], expected.Leeway())
    assert truth.check(y) == 0
    y[-1, -1] += 1
    with pytest.raises(Failure, match=rf"^1 of .* at \[{shape[0] - 1}, {shape[1] - 1}\]"):
        truth.check(y)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("return x.flip(-1).sort(-1).values", "correct"),
        ("return x.half().sort(-1).values.float()", "incorrect"),
        ("return kept.resize_(x.shape).copy_(x.sort(-1).values)", "incorrect"),
    ],
)
def test_a_sandbox_that_frees_its_buffers_is_judged_alike(
    evaluator, device, context_file, body, verdict
):
    inputs = '{"x": Tensor(16, 256, dtype=torch.float32)}'
    task = Task.of(read_target(context_file("return x.sort(-1).values", inputs, "[{}]")), "cpu", 60)
    source = f"import torch\nkept = torch.empty(0, device={device!r})\ndef run(x):\n    {body}"
    entry = Entry(candidate=Candidate(name="k", source=source, origin="user"))
    evaluation = evaluator.confirm(task, entry, [0], own={}, find_ranges=False)
    assert evaluation.verdict == verdict, evaluation.reason


def test_a_truth_beyond_fp32_does_not_agree_with_an_overflow(context_file):
    context = read_target(context_file("return x * x")).load()
    inputs = [torch.full((8, 8), 1e30)]
    [truth] = Truth(context, inputs, answer(context, inputs).tensors).outputs()
    assert truth.dtype == torch.float32
    assert truth.isfinite().all()
