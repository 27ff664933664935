"""The library's kernels, adapted to references as Transformers writes them, before the judge."""

import pytest

from warpsmith.agent.matching.matcher import Matcher
from warpsmith.evaluators import rivals
from warpsmith.evaluators.evaluation import Entry, Task
from warpsmith.kernels.catalog import library_kernels, read_target

NORM = "return w * (x * (x.float().pow(2).mean(-1, keepdim=True) + 1e-05).rsqrt()).to(x.dtype)"
ROPE = """def turn(x):
    return x * cos.unsqueeze(1) + torch.cat((-x[..., 8:], x[..., :8]), -1) * sin.unsqueeze(1)
return turn(q), turn(k)"""
ANGLES = "1, 1, 16, values=Uniform(-1, 1)"  # one row for the whole batch


@pytest.fixture
def judge(evaluator, device, context_file, monkeypatch):
    monkeypatch.setattr(rivals, "COMPILED", rivals.EAGER)  # no test here asks who is faster

    def examine(op, language, body, **inputs):
        declared = ", ".join(f"{name}=Tensor({x}, dtype='bf16')" for name, x in inputs.items())
        more = "constraints=Constraints(cuda_graph=True)"
        path = context_file(body, f"dict({declared})", "[{'b': 4}]", ", ".join(inputs), more)
        target, kernel = read_target(path), library_kernels(op)[language]
        source = Matcher(target).adapter_for(read_target(op), True).around(kernel.source)
        entry = Entry(candidate=kernel.model_copy(update={"source": source}))
        return evaluator.examine(Task.of(target, device, 120), entry)

    return examine


def test_a_norm_with_another_epsilon_and_more_axes_is_correct(judge, device):
    language = "cpp" if device == "cpu" else "triton"
    evaluation = judge("rmsnorm", language, NORM, w="64, constant=True", x="'b', 3, 64")
    assert evaluation.verdict == "correct", evaluation.reason


def test_rope_takes_one_row_of_angles_for_the_whole_batch(judge):
    heads = {"q": "'b', 2, 1, 16", "k": "'b', 1, 1, 16"}
    evaluation = judge("rope", "triton", ROPE, cos=ANGLES, sin=ANGLES, **heads)
    assert evaluation.verdict == "correct", evaluation.reason


def test_a_dense_cache_is_paged_inside_a_cuda_graph(judge, device):
    if device == "cpu":
        pytest.skip("a CPU has no graphs")
    body = "return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)"
    cache = "'b', 2, 700, 64"
    evaluation = judge("paged_decode", "triton", body, q="'b', 8, 1, 64", k=cache, v=cache)
    assert evaluation.verdict == "correct", evaluation.reason
