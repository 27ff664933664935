"""The stand-in gives the function's own results, whether or not a kernel serves the call."""

import copy

import pytest
import torch
from torch import nn

from warpsmith import Constraints
from warpsmith.context.source import context_from
from warpsmith.shipping.drop_in import DropIn, Shipped
from warpsmith.tracing.examples import calls_in
from warpsmith.tracing.function import drafts_of


@pytest.fixture
def served():
    return []


@pytest.fixture
def stand_in(tmp_path, served):
    """Each context's reference takes the place of its winner."""

    def shipped(draft):
        text = draft.text("mine", "", draft.workloads(), Constraints())
        reference = context_from(text, tmp_path / "mine.py").load().reference
        return Shipped(draft, lambda *inputs: served.append(inputs) or reference(*inputs))

    def make(function, examples):
        drafts = drafts_of(function, calls_in(examples, function))
        return DropIn(function, list(map(shipped, drafts)), speedup=None)

    with torch.no_grad():
        yield make


def agree(fast, function, *args, **kwargs):
    for _ in range(2):  # the first call of a form is the function's own
        torch.testing.assert_close(fast(*args, **kwargs), function(*args, **kwargs))


def test_keywords_and_nested_results_pass_through(stand_in, served):
    def function(x, *, pair, scale=2.0):
        return {"y": x * scale + pair[0], "rest": (pair[1].sin(), x, 7)}

    def example(rows):
        return {"x": torch.randn(rows, 4), "pair": [torch.randn(4), torch.randn(rows)]}

    fast, call = stand_in(function, [example(2), example(3)]), example(9)
    agree(fast, function, call["x"], pair=call["pair"])
    assert len(served) == 1
    assert fast(call["x"], pair=call["pair"])["rest"][1] is call["x"]


def test_another_scalar_or_branch_is_left_to_the_function(stand_in, served):
    def function(x, scale=2.0):
        return x * scale if len(x) < 100 else x - scale

    fast = stand_in(function, [(torch.randn(2),), (torch.randn(3),)])
    agree(fast, function, torch.randn(3), 0.5)
    agree(fast, function, torch.randn(200))
    agree(fast, function, torch.randn(3).double())
    assert not served


def test_a_change_to_the_module_is_seen(stand_in, served):
    module, x = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)), torch.randn(2, 4)
    fast = stand_in(module, x)
    agree(fast, module, x)
    module[0].weight = nn.Parameter(torch.randn(4, 4))
    agree(fast, module, x)
    assert len(served) == 3
    module[1].eps = 0.5
    agree(fast, module, x)
    module[1].eps = 1e-5
    module[0].register_forward_hook(lambda module, inputs, y: y.relu())
    agree(fast, module, x)
    assert len(served) == 3


def test_a_copy_has_weights_of_its_own(stand_in, served):
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    before, twin = copy.deepcopy(module), copy.deepcopy(stand_in(module, x))
    module.weight.zero_()
    agree(twin, before, x)
    assert served


def test_an_update_in_place_happens_once_for_each_call(stand_in, served):
    total, x = torch.zeros(4), torch.ones(4)
    fast = stand_in(lambda total, x: total.add_(x), (total, x))
    assert [fast(total, x) is total for _ in range(3)] == [True] * 3
    assert (total.tolist(), len(served)) == ([3] * 4, 2)


def test_gradients_flow_through_the_function_itself(stand_in, served):
    module, x = nn.Linear(4, 1), torch.ones(2, 4)
    fast = stand_in(module, x)
    with torch.enable_grad():
        for _ in range(2):
            fast(x).sum().backward()
    assert (module.weight.grad.tolist(), served) == ([[4] * 4], [])


def test_it_serves_calls_in_inference_mode(stand_in, served):
    with torch.inference_mode():
        total, x = torch.zeros(4), torch.ones(4)
        fast = stand_in(lambda total, x: total.add_(x) * 2, (total, x))
        assert [fast(total, x)[0] for _ in range(3)] == [2, 4, 6]
    assert served
