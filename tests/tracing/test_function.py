"""What is inferred from example calls, and what is refused."""

from collections import namedtuple
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from warpsmith import Constraints, Integers, Uniform
from warpsmith.context.source import context_from
from warpsmith.errors import BadInput, CannotTrace
from warpsmith.evaluators.inputs import TYPICAL, draw_inputs, secret_generator
from warpsmith.tracing.examples import calls_in
from warpsmith.tracing.function import drafts_of


@pytest.fixture
def traced(tmp_path):
    def trace(function, examples):
        drafts = drafts_of(function, calls_in(examples, function))
        texts = [each.text("mine", "", each.workloads(), Constraints()) for each in drafts]
        return [context_from(text, tmp_path / "mine.py").load() for text in texts]

    return trace


def drawn(context, sizes):
    return draw_inputs(context, sizes, TYPICAL, secret_generator("cpu"), 0)


def test_sizes_that_differ_between_examples_become_axes(traced):
    def norm(x, weight, eps=1e-5):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight

    weight = torch.ones(32, dtype=torch.bfloat16)
    examples = [(torch.randn(rows, 32).bfloat16(), weight) for rows in (4, 9, 4)]
    [context] = traced(norm, examples)
    x, declared = context.inputs.values()
    assert (x.axes, x.dtype, x.constant) == (("x_0", 32), torch.bfloat16, False)
    assert (declared.axes, declared.constant) == ((32,), True)
    assert [(w.sizes, w.weight) for w in context.workloads] == [({"x_0": 4}, 2), ({"x_0": 9}, 1)]


def test_numbers_that_follow_the_sizes_are_written_as_formulas(traced):
    def pool(x):
        batch, length, width = x.shape
        return x.reshape(batch * length, width)[: length + 1].sum(0) * (length // 2)

    [context] = traced(pool, [(torch.randn(b, n, 8),) for b, n in ((2, 4), (3, 10), (5, 6))])
    x = torch.randn(7, 12, 8)
    torch.testing.assert_close(context.reference(x), pool(x))


def test_a_modules_weights_are_constant_inputs(traced):
    module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(), nn.LayerNorm(16)).eval()
    [context] = traced(module, torch.randn(3, 8))
    assert [each.constant for each in context.inputs.values()] == [False, True, True, True, True]
    x = torch.randn(3, 8)
    torch.testing.assert_close(context.reference(x, *module.parameters()), module(x))


def test_an_optional_input_gives_a_context_for_each_path(traced):
    def attend(x, *, mask=None, scale=1.0):
        return (x * scale if mask is None else x.masked_fill(mask, -torch.inf)).softmax(-1)

    x = torch.randn(4, 8)
    plain, masked = traced(attend, [{"x": x, "scale": 0.5}, {"x": x.clone(), "mask": x > 1}])
    assert list(plain.inputs) == ["x"]
    assert masked.inputs["mask"].values == Integers(0, 2)
    torch.testing.assert_close(plain.reference(x), attend(x, scale=0.5))


def test_an_index_is_bounded_by_what_it_indexes(traced):
    examples = [(torch.randn(n, 4), torch.tensor([0, 2, 1])) for n in (10, 50)]
    [context] = traced(lambda table, ids: table[ids] * 2, examples)
    assert context.inputs["ids"].values == Integers(0, "table_0")


def test_an_ignored_label_stays_among_the_values(traced):
    [context] = traced(F.cross_entropy, (torch.randn(4, 30), torch.tensor([3, -100, 7, 0])))
    target = context.inputs["target"]
    assert (target.values, target.special) == (Integers(0, 30), (-100,))


def test_offsets_of_ragged_rows_are_drawn_in_order(traced):
    def bags(table, ids, offsets):
        return F.embedding_bag(ids, table, offsets, include_last_offset=True)

    example = (torch.randn(20, 4), torch.randint(20, (9,)), torch.tensor([0, 2, 2, 9]))
    [context] = traced(bags, example)
    offsets = drawn(context, {})[2]
    assert (offsets[0], offsets[-1]) == (0, 9)
    assert (offsets.diff() >= 0).all()


def test_an_update_in_place_is_declared_and_undone(traced):
    def store(cache, slots, new):
        cache[slots] = new.tanh()

    cache = torch.zeros(16, 4)
    [context] = traced(store, (cache, torch.tensor([5, 1, 9]), torch.randn(3, 4)))
    assert context.constraints.mutates == ("cache",)
    assert not cache.any()
    assert all(len(drawn(context, {})[1].unique()) == 3 for _ in range(20))


def test_values_outside_a_functions_domain_are_not_drawn(traced):
    [context] = traced(lambda x, y: x.log() + y, (torch.rand(64) + 1, torch.rand(64) + 1))
    x, y = (each.values for each in context.inputs.values())
    assert isinstance(x, Uniform)
    assert x.low > 0
    assert not isinstance(y, Uniform)  # it was positive only by chance


@pytest.mark.parametrize(
    ("x", "layout"),
    [
        (torch.randn(8, 6).T, "transposed"),
        (torch.randn(8, 12)[:, :6], "sliced"),
        (torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last), "channels_last"),
        (torch.randn(2, 5, 3, 4).transpose(1, 2), "split_heads"),
    ],
)
def test_the_layout_is_that_of_the_example(traced, x, layout):
    [context] = traced(lambda x: x.sin(), x)
    assert context.inputs["x"].layouts == (layout,)


def test_nested_arguments_and_odd_names_make_a_valid_file(traced):
    Pair = namedtuple("Pair", "torch größe")

    def odd(batch, F):
        return {"sum": batch["a b"].torch + batch["a b"].größe, "rest": [F.cos(), None, 3]}

    x = torch.randn(4)
    [context] = traced(odd, ({"a b": Pair(x, x + 1)}, x + 2))
    assert list(context.inputs) == ["batch_a_b_torch", "batch_a_b_größe", "x_F"]


counter = [0]


def counting(x):
    counter[0] += 1
    return x + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x, "reads a tensor's values"),
        (lambda x: x * x.max().item(), "through item"),
        (lambda x: x * len(x[x > 0]), "size that depends on a tensor's values"),
        (lambda x: torch.from_numpy(np.sin(x.numpy())) + 1, "through numpy"),
        (lambda x: x + 1e-4 * torch.randn_like(x), "is random"),
        (lambda x: x * np.random.rand(), "is random"),
        (lambda x: x.unsqueeze_(0) + 1, "changes the shape"),
        (lambda x: x, "reads no tensor"),
        (counting, "changes counter.0"),
        (nn.Dropout(), r"Call \.eval\(\)"),
        (partial(lambda x, other: (x + 1, other), other=object()), "returns a object"),
    ],
)
def test_what_source_cannot_repeat_is_refused(traced, function, reason):
    with pytest.raises(CannotTrace, match=reason):
        traced(function, x := torch.randn(64))
    assert x.shape == (64,)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("past", torch.zeros(1, 4))
        self.register_buffer("mean", torch.zeros(4))

    def grow(self, x):
        self.past = torch.cat([self.past, x])
        return self.past

    def note(self, x):
        self.last = x + 1
        return self.last

    def normalize(self, x):
        return F.batch_norm(x, self.mean, torch.ones(4), training=True)


@pytest.mark.parametrize("method", ["grow", "note", "normalize"])
def test_a_function_with_state_is_refused_and_leaves_none(traced, method):
    module = Remembering()
    with pytest.raises(CannotTrace, match=r"changes (past|last)|running statistics"):
        traced(getattr(module, method), torch.randn(2, 4))
    torch.testing.assert_close(module.state_dict(), Remembering().state_dict())
    assert not hasattr(module, "last")


@pytest.mark.parametrize(
    "function", [lambda x, c: c.update(n=c["n"] + 1) or x + 1, lambda x, c: c.setdefault("y", -x)]
)
def test_a_change_to_a_container_among_the_arguments_is_refused(traced, function):
    with pytest.raises(CannotTrace, match="changes a list or a dict"):
        traced(function, (torch.ones(2), cache := {"n": 0}))
    assert cache == {"n": 0}


@pytest.mark.parametrize(
    ("examples", "reason"),
    [
        ([], "no examples"),
        ((1, 2, 3), "Example 1 does not fit"),
        ([torch.ones(2), torch.ones(2)], "could be one call or 2"),
        ((np.ones(2),), "holds a ndarray"),
    ],
)
def test_unclear_examples_are_refused(traced, examples, reason):
    with pytest.raises(BadInput, match=reason):
        traced(lambda x, y=None: x + 1, examples)
