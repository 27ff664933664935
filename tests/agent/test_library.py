import pytest

from warpsmith.agent.library import behaves_like
from warpsmith.kernels.catalog import read_target

INPUTS = '{"h": Tensor("n", "d", dtype=torch.float16), "w": Tensor("d", dtype=torch.float16)}'
NORM = "return (h * (h.float().square().mean(-1, keepdim=True) + EPS).rsqrt() * GAIN).half()"


@pytest.mark.parametrize(
    ("eps", "gain", "matches"),
    [("1e-6", "w", True), ("1e-5", "w", False), ("1e-6", "(1 + w)", False)],
)
def test_an_op_is_matched_by_what_it_does_and_not_by_its_name(context_file, eps, gain, matches):
    body = NORM.replace("EPS", eps).replace("GAIN", gain)
    path = context_file(body, INPUTS, '[{"n": 4, "d": 64}]', "h, w", name="rmsnorm")
    context = read_target(str(path))
    assert behaves_like(context, read_target("rmsnorm")) == matches
    assert not behaves_like(context, read_target("cross_entropy"))


@pytest.mark.parametrize(("body", "matches"), [("x @ w.T", True), ("(x @ w.T).relu()", False)])
def test_a_layer_too_large_to_try_is_matched_on_the_ops_own_sizes(context_file, body, matches):
    x, w = 'Tensor("n", 8192, dtype=torch.bfloat16)', "Tensor(8192, 8192, dtype=torch.bfloat16)"
    path = context_file(f"return {body}", f'{{"x": {x}, "w": {w}}}', '[{"n": 4}]', "x, w")
    assert behaves_like(read_target(path), read_target("linear")) == matches
