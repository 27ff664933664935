"""The stand-in gives the function's own results, whether or not a kernel serves the call."""

import copy
import pickle
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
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
        return DropIn(function, list(map(shipped, drafts)), speedup=None).in_its_place()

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


def test_a_weight_in_foreign_memory_is_aligned_for_the_kernel(stand_in, served):
    layer, memory = nn.Linear(4, 4, bias=False), np.ones(18, np.float32)
    start = 1 if (memory.ctypes.data + 4) % 64 else 2
    layer.weight = nn.Parameter(torch.from_numpy(memory[start : start + 16].reshape(4, 4)))
    agree(stand_in(layer, [torch.randn(2, 4)]), layer, torch.randn(2, 4))
    assert [x.data_ptr() % 64 for x in served[0]] == [0, 0]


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
    with torch.enable_grad(), pytest.warns(match="needs gradients"):
        for _ in range(2):
            fast(x).sum().backward()
    assert (module.weight.grad.tolist(), served) == ([[4] * 4], [])


def test_it_serves_calls_in_inference_mode(stand_in, served):
    with torch.inference_mode():
        total, x = torch.zeros(4), torch.ones(4)
        fast = stand_in(lambda total, x: total.add_(x) * 2, (total, x))
        assert [fast(total, x)[0] for _ in range(3)] == [2, 4, 6]
    assert served


def test_a_modules_stand_in_takes_its_place(stand_in, served):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.randn(2, 4)
    before = copy.deepcopy(model)
    model[0] = stand_in(model[0], x)
    agree(model, before, x)
    assert (len(served), list(model.state_dict())) == (1, list(before.state_dict()))
    agree(pickle.loads(pickle.dumps(model)), before, x)
    agree(stand_in(model, x), before, x)  # the inner one steps aside while the outer is traced


def test_tensors_that_were_one_may_become_two(stand_in, served):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), torch.randn(2, 4)
    model[1].weight = model[0].weight
    fast = stand_in(model, x)
    agree(fast, model, x)
    model[1].weight = nn.Parameter(torch.randn(4, 4))
    agree(fast, model, x)

    def function(q, k):
        return q * 2 if q is k else q + k

    fast = stand_in(function, (x, x))
    agree(fast, function, x, x)
    agree(fast, function, x, -x)
    assert len(served) == 2


@dataclass(slots=True)
class Slotted:
    scale: float = 1.0


class Scaled(nn.Module):
    scale = 1.0

    def __init__(self):
        super().__init__()
        self.options, self.slotted = Namespace(scale=1.0), Slotted()
        self.array, self.flags, self.weight = np.ones(1), set(), torch.ones(1)

    def forward(self, x):
        scale = self.scale * self.options.scale * self.slotted.scale * float(self.array[0])
        return x * (scale * getattr(self.weight, "scale", 1.0) + len(self.flags))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "scale", 2.0),
        lambda m: setattr(type(m), "scale", 2.0),
        lambda m: setattr(m, "forward", torch.sin),
        lambda m: setattr(m.options, "scale", 2.0),
        lambda m: setattr(m.slotted, "scale", 2.0),
        lambda m: setattr(m.weight, "scale", 2.0),
        lambda m: m.array.fill(2),
        lambda m: m.flags.add("a"),
    ],
)
def test_a_setting_is_watched_wherever_it_is_kept(stand_in, served, monkeypatch, change):
    monkeypatch.setattr(Scaled, "scale", 1.0)
    module, x = Scaled(), torch.randn(4)
    fast = stand_in(module, x)
    agree(fast, module, x)
    change(module)
    agree(fast, module, x)
    assert len(served) == 1


def test_a_dataclass_may_hold_the_result(stand_in, served):
    fast = stand_in(lambda x: [Slotted({"y": x + 1})], x := torch.zeros(1))
    assert [fast(x) for _ in range(2)] == [[Slotted({"y": x + 1})]] * 2
    assert served
