import pytest
import torch

from warpsmith.evaluators.evaluation import Failure
from warpsmith.evaluators.expected import Expected, Leeway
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


@pytest.mark.parametrize(("tolerances", "is_near"), [(1.5, True), (100, False)])
def test_only_a_near_miss_is_put_down_to_rounding(context_file, tolerances, is_near):
    context, x = read_target(context_file("return x * 2")).load(), torch.ones(16, 256)
    (expected,) = expect(context, [x], [y := context.reference(x)], [])
    wrong = y.clone()
    wrong[3, 5] += tolerances * expected.tolerance.largest * 4  # the scale is 2 + 2

    with pytest.raises(Failure, match="1 of 4,096") as failure:
        expected.check(wrong)
    assert ("rounds too much" in failure.value.reason) == is_near


def test_a_reason_names_the_places_on_outer_axes():
    y = torch.ones(8, 5, 4, 64)
    wrong = y.clone()
    wrong[7, 1:3] = 2

    with pytest.raises(Failure) as failure:
        Expected(y.double(), y, [], [y], Leeway()).check(wrong)
    assert "index 7 (the last) of axis 0 and indices 1 to 2 of axis 1." in failure.value.reason
