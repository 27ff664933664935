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
    context = read_target(str(path)).load()
    assert behaves_like(context, read_target("rmsnorm").load()) == matches
    assert not behaves_like(context, read_target("cross_entropy").load())
