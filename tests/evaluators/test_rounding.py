import pytest
import torch

from warpsmith.evaluators.evaluation import Failure
from warpsmith.evaluators.expecting import expect
from warpsmith.kernels.catalog import read_target


def test_every_value_on_a_boundary_may_round_either_way_and_no_further(context_file):
    context = read_target(context_file("return (x * 10).round().int()")).load()
    below = torch.arange(3000, 3000 + 2**16, dtype=torch.int32).view(256, -1)
    x = (below + 0.5) / 10
    (expected,) = expect(context, [x], [context.reference(x)], [])

    assert expected.check(below) == expected.check(below + 1) == 0
    with pytest.raises(Failure, match="65,536 of"):
        expected.check(below + 2)
