"""A model keeps its results, and gets a kernel just where its code does what the release does."""

import copy
import inspect
import pickle
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import warpsmith
from warpsmith.context.source import context_from
from warpsmith.errors import BadInput
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.tracing.examples import calls_in
from warpsmith.tracing.function import drafts_of
from warpsmith.tracing.model.capture import capture_model
from warpsmith.tracing.model.traffic import Subject, Traffic

WIDTH = 32


@pytest.fixture(autouse=True)
def for_inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def released(publish):
    """The reference stands for the kernel, unless one is given. Each axis has a range."""

    def make(context, source=None, on="cpu"):
        context = read_target(context) if isinstance(context, str | Path) else context
        source = source or f"{context.reference}\nrun = {context.function}\n"
        publish(context, source, ranges=dict.fromkeys(context.load().axes, (1, 64)), on=on)

    return make


@pytest.fixture
def traced(released, tmp_path):
    """As warpsmith.optimize() writes a function's context."""

    def make(function, *examples):
        [draft] = drafts_of(function, calls_in(list(examples), function))
        text = draft.text("mine", "", draft.workloads(), warpsmith.Constraints())
        released(context_from(text, tmp_path / "mine.py"))

    return make


class Code(nn.Module):
    def __init__(self, code, dtype=torch.bfloat16):
        super().__init__()
        self.code, self.eps = code, 1e-6
        self.weight = nn.Parameter(torch.randn(WIDTH, dtype=dtype))

    def forward(self, *inputs):
        return self.code(self, *inputs)


def normed(x, eps=1e-6, dim=-1):
    return x * torch.rsqrt(x.pow(2).mean(dim, keepdim=True) + eps)


def llama_norm(self, x):
    return self.weight * normed(x.float(), self.eps).to(x.dtype)


def rows(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape or (2, 5), WIDTH, dtype=dtype)


def compiled(model, **options):
    return torch.compile(model, **{"backend": "eager", "fullgraph": True} | options)


def agrees(model, *inputs, wrap=lambda model: model):
    """Applies the releases, compares the results, and gives what apply() returned."""
    wanted = model(*copy.deepcopy(inputs))
    applied = warpsmith.apply(model)
    torch.testing.assert_close(wrap(model)(*inputs), wanted, rtol=0.03, atol=0.03)
    return applied


both_ways = pytest.mark.parametrize("wrap", [lambda m: m, compiled], ids=["eager", "compiled"])


@pytest.mark.parametrize(
    "code",
    [
        llama_norm,
        lambda m, x: F.rms_norm(x, (WIDTH,), m.weight, 1e-6),
        lambda m, x: x / torch.sqrt(1e-6 + torch.mean(x * x, x.ndim - 1, True)) * m.weight,
        lambda m, x: (normed(x.to(torch.float32)) * m.weight.float()).type_as(x),
    ],
)
@both_ways
def test_a_built_in_op_serves_each_spelling_of_it(released, code, wrap):
    released("rmsnorm")
    applied = agrees(nn.Sequential(nn.Tanh(), Code(code)), rows(), wrap=wrap)
    assert applied.kernel_calls == {"rmsnorm": 1}


@pytest.mark.parametrize(
    "code",
    [
        lambda m, x: m.weight * normed(x, eps=1e-5),
        lambda m, x: m.weight * normed(x, dim=0),
        lambda m, x: (1 + m.weight) * normed(x).clamp(-1e4, 1e4),
        lambda m, x: m.weight * normed(x).half().bfloat16(),
        lambda m, x: m.weight * (x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) + 1e-6)),
        lambda m, x: m.weight * (x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-6)),
        lambda m, x: m.weight * normed(x.float()),
        lambda m, x: (m.weight * normed(x.double())).bfloat16(),
        lambda m, x: m.weight * (x * torch.rsqrt(x.pow(2).mean(-1, True).add_(x.mul_(2).sum()))),
    ],
)
@both_ways
def test_a_look_alike_gets_no_kernel(released, code, wrap):
    released("rmsnorm")
    applied = agrees(Code(code), rows(), wrap=wrap)
    assert not applied.swapped and not applied.kernel_calls


def test_a_real_kernel_runs_in_inductors_graph(released):
    released("rmsnorm", library_kernels("rmsnorm")["cpp"].source)
    applied = agrees(Code(llama_norm), rows(), wrap=lambda m: compiled(m, backend="inductor"))
    assert applied.kernel_calls == {"rmsnorm": 1}


def test_the_report_gives_places_and_reasons_before_any_call(released):
    for op in ("rmsnorm", "linear", "softmax"):
        released(op)
    layers = [Code(llama_norm), Code(llama_norm), nn.Linear(WIDTH, 8, bias=False)]
    applied = warpsmith.apply(nn.Sequential(*layers))
    assert applied.swapped == {"rmsnorm": ("0", "1")}
    assert "2 does the same, but has float32 where the release has bfloat16" in str(applied)
    assert applied.left_out["softmax"].startswith("No module or function does just this")


@both_ways
def test_gradients_come_from_the_original(released, wrap):
    released("rmsnorm")
    model, x = Code(llama_norm), rows()
    with torch.enable_grad():
        wanted = torch.autograd.grad(model(x).sum(), model.weight)
        applied = warpsmith.apply(model)
        torch.testing.assert_close(torch.autograd.grad(wrap(model)(x).sum(), model.weight), wanted)
    assert not applied.kernel_calls


@both_ways
def test_a_changed_attribute_and_undo_take_effect_at_once(released, wrap):
    released("rmsnorm")
    model, x = Code(llama_norm), rows()
    before, applied, fast = set(vars(model)), warpsmith.apply(model), wrap(model)
    fast(x)
    model.eps = 1
    torch.testing.assert_close(fast(x), llama_norm(model, x))
    model.eps = 1e-6
    fast(x)
    applied.undo()
    fast(x)
    assert applied.kernel_calls == {"rmsnorm": 2}
    assert vars(model).keys() - before <= {"_is_torch_compile"} and not applied.swapped


def test_copies_moves_and_pickles_keep_their_own_weights(released):
    released("rmsnorm")
    model, x = Code(llama_norm, torch.float32), rows()
    keys, signature = list(model.state_dict()), inspect.signature(model.forward)
    applied = warpsmith.apply(model)
    assert (list(model.state_dict()), inspect.signature(model.forward)) == (keys, signature)
    twin = copy.deepcopy(model).to(torch.bfloat16)
    twin.weight.zero_()
    assert not twin(x).any() and applied.kernel_calls == {"rmsnorm": 1}
    saved = pickle.dumps(model)
    assert b"warpsmith." not in saved
    assert torch.equal(pickle.loads(saved)(x.float()), llama_norm(model, x.float()))
    assert warpsmith.apply(pickle.loads(saved).bfloat16()).swapped


def test_a_repeated_call_is_checked_like_the_first(released):
    released("rmsnorm", "def run(x, weight):\n    return x.new_zeros(x.shape)\n")
    model, x = Code(llama_norm), rows(4)
    warpsmith.apply(model)
    others = (rows(100), x.float(), rows(4).T.contiguous().T, torch._neg_view(x))
    for other in others:
        assert not model(x).any()
        assert torch.equal(model(other), llama_norm(model, other))
    model.weight = nn.Parameter(rows(2).flatten()[1 : WIDTH + 1])  # not aligned
    assert model(x).any()
    model.weight = nn.Parameter(rows(1)[0])
    assert not model(x).any()
    with torch.enable_grad():
        assert model(x).requires_grad


def test_a_kernel_that_fails_is_dropped_with_one_warning(released):
    released("rmsnorm", "def run(x, weight):\n    raise ValueError('no')\n")
    model, x = Code(llama_norm), rows()
    warpsmith.apply(model)
    with pytest.warns(UserWarning, match="PyTorch takes over") as caught:
        model(x)
        assert torch.equal(model(x), llama_norm(model, x))
    assert len(caught) == 1


def test_a_second_apply_replaces_the_first(released):
    released("rmsnorm")
    model = Code(llama_norm)
    first, second = warpsmith.apply(model), warpsmith.apply(model)
    first.undo()
    model(rows())
    assert (first.kernel_calls, second.kernel_calls) == ({}, {"rmsnorm": 1})


def test_a_hook_inside_a_swapped_module_still_runs(traced):
    model, seen = nn.Sequential(nn.Linear(WIDTH, 8), nn.Tanh()).bfloat16(), []
    traced(model, (rows(),))
    applied = agrees(model, rows())
    with model[0].register_forward_hook(lambda *_: seen.append(1)):
        model(rows())
    assert seen == [1] and applied.kernel_calls == {"mine": 1}


def test_trying_a_module_leaves_it_as_it_was(released):
    def counting(self, x):
        self.eps += 1
        self.weight.add_(torch.rand(WIDTH))
        return x

    released("rmsnorm")
    model = Code(counting)
    weight, state = model.weight.clone(), torch.get_rng_state()
    warpsmith.apply(model)
    assert model.eps == 1e-6 and torch.equal(model.weight, weight)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: compiled(m, dynamic=True)])
def test_a_number_that_agrees_only_at_one_size_serves_only_there(traced, wrap):
    traced(lambda x, w: x * w / x.shape[0], *[(rows(n), rows(1)[0]) for n in (2, 3)])
    model = Code(lambda m, x: x * m.weight / 4)
    applied, fast = warpsmith.apply(model), wrap(model)
    for x in (rows(4), rows(6)):
        torch.testing.assert_close(fast(x), x * model.weight / 4)
    assert applied.kernel_calls.total() <= 1


@both_ways
def test_rows_are_merged_only_where_they_stay_apart(released, context_file, wrap):
    inputs = '{"x": Tensor("rows", "columns", dtype=torch.bfloat16)}'
    released(context_file("return x.softmax(-2)", inputs))
    released("swiglu")
    assert not agrees(Code(lambda m, x: x.softmax(-2)), rows(), wrap=wrap).kernel_calls
    assert agrees(Gate(), rows(), rows(), wrap=wrap).kernel_calls == {"swiglu": 1}
    assert not agrees(Gate(), rows(1, 5), rows(5, 1), wrap=wrap).kernel_calls


class Gate(nn.Module):
    def forward(self, gate, up):
        return up * (gate * gate.sigmoid())


def in_between(action):
    def code(self, x, residual):
        total = x + residual
        extra = action(x, total)
        return llama_norm(self, total), total, extra

    return code


@pytest.mark.parametrize(
    ("action", "calls"),
    [
        (lambda x, total: x.sin(), 1),
        (lambda x, total: total.sin(), 0),
        (lambda x, total: x.zero_(), 0),
        (lambda x, total: total[0].zero_(), 0),
    ],
)
def test_a_compiled_sum_joins_its_norm_unless_something_comes_between(released, action, calls):
    released("add_rmsnorm")
    applied = agrees(Code(in_between(action)), rows(), rows(), wrap=compiled)
    assert applied.kernel_calls.total() == calls


def test_compiled_code_gets_attention_and_steps_in_place(released, traced):
    def block(x, weight):
        y = F.dropout(x * weight, 0.5, training=False)
        y += x
        return F.relu(y, inplace=True)

    def code(self, x):
        x = block(x.cos(), self.weight)
        return F.scaled_dot_product_attention(x, x.sin(), -x, None, 0.0, True, scale=WIDTH**-0.5)

    released("prefill_attention")
    traced(block, (rows(1, 2, 5), rows(1)[0]))
    applied = agrees(Code(code), rows(1, 2, 5), wrap=compiled)
    assert applied.kernel_calls == {"prefill_attention": 1, "mine": 1}


def test_one_graph_serves_many_sizes(released):
    released("add_rmsnorm")
    model = Code(lambda m, x, y: llama_norm(m, x + y).view(x.shape[0], -1))
    applied, fast = warpsmith.apply(model), compiled(model, dynamic=True, backend="aot_eager")
    for tokens in (3, 5, 500):
        x, y = rows(2, tokens), rows(2, tokens)
        with torch.compiler.set_stance("default" if tokens == 3 else "fail_on_recompile"):
            torch.testing.assert_close(fast(x, y), model.code(model, x, y), rtol=0.03, atol=0.03)
    assert applied.kernel_calls == {"add_rmsnorm": 2}


def test_a_graph_break_keeps_the_kernels_around_it(released):
    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = Code(llama_norm)

        def forward(self, x):
            x = self.norm(x)
            torch._dynamo.graph_break()
            return self.norm(x + 1)

    released("rmsnorm")
    model = nn.Sequential(Broken(), Broken())
    applied = agrees(model, rows(), wrap=lambda m: compiled(m, fullgraph=False))
    assert applied.kernel_calls == {"rmsnorm": 4}


def test_a_captured_model_generates_the_same_text(released, tmp_path):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 48, "vocab_size": 64}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads)).eval()
    model.save_pretrained(tmp_path / "tiny")
    subject = Subject(str(tmp_path / "tiny"), traffic=Traffic(prompt_tokens=(6,), output_tokens=4))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warpsmith.tracing.model.parts.LEAST_SHARE", 0)  # or times would decide
        capture_model(subject, "cpu", tmp_path / "parts", lambda _: None)
    for path in (tmp_path / "parts").glob("*.py"):
        if re.search("mlp|_proj|rotary_pos|add_", path.name):
            released(path)
    ids, options = torch.randint(64, (1, 6)), {"min_new_tokens": 4, "max_new_tokens": 4}
    tokens, logits = model.generate(ids, **options), model(ids).logits
    applied = warpsmith.apply(model)
    # Later versions of Transformers route it through a module that is chosen for each call.
    is_plain = inspect.isfunction(transformers.models.llama.modeling_llama.apply_rotary_pos_emb)
    assert ("tiny_apply_rotary_pos_emb" in applied.swapped) == is_plain
    assert torch.equal(model.generate(ids, **options), tokens)
    eager = applied.kernel_calls
    assert (eager["tiny_mlp"], eager["tiny_apply_rotary_pos_emb"]) == (2 * 4, 2 * 4 * is_plain)
    torch.testing.assert_close(compiled(model)(ids).logits, logits)
    added = applied.kernel_calls - eager
    assert added["tiny_add_llamarmsnorm"] == 4
    assert added["tiny_mlp"] == added["tiny_apply_rotary_pos_emb"] == 2
    assert "model.layers.*.mlp (compiled) × 2" in str(applied)


def test_weights_in_a_mapped_file_reach_the_kernel(released, tmp_path):
    released("rmsnorm")
    model, path = Code(llama_norm), tmp_path / "weights"
    path.write_bytes(bytes(8) + model.weight.view(torch.uint8).numpy().tobytes())
    mapped = torch.from_file(str(path), size=4 + WIDTH, dtype=torch.bfloat16)
    weight = model.weight = nn.Parameter(mapped[4:])
    assert agrees(model, rows()).kernel_calls == {"rmsnorm": 1}
    assert model.weight is weight


def test_a_weight_stays_in_the_flat_buffer_that_it_views(released):
    released("rmsnorm")
    model, flat = Code(llama_norm), torch.ones(4 + WIDTH, dtype=torch.bfloat16)
    model.weight = nn.Parameter(flat[4:])
    warpsmith.apply(model)
    flat.zero_()
    assert not model(rows()).any()


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: compiled(m, backend="inductor")])
def test_a_cuda_graph_replays_the_kernel(released, wrap):
    released("rmsnorm", library_kernels("rmsnorm")["triton"].source, on="cuda")
    model, x, graph = Code(llama_norm).cuda(), rows().cuda(), torch.cuda.CUDAGraph()
    applied, fast = warpsmith.apply(model), wrap(model)
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, llama_norm(model, x), rtol=0.03, atol=0.03)
    assert applied.kernel_calls == {"rmsnorm": 2}


def test_anything_but_a_module_is_refused():
    with pytest.raises(BadInput, match=r"use warpsmith\.optimize"):
        warpsmith.apply(llama_norm)
