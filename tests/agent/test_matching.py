"""Adapters are run around the op's own reference, since most kernels need a GPU."""

from typing import NamedTuple

import pytest
import torch

from warpsmith.agent.matching.calling import InFp32, call
from warpsmith.agent.matching.matcher import Matcher
from warpsmith.agent.matching.probe import agree
from warpsmith.agent.matching.views import evaluated
from warpsmith.context.layout import SLICES, has_layout
from warpsmith.context.module import load_module
from warpsmith.context.source import context_from
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.placing import allocate, write
from warpsmith.kernels.catalog import op_names, read_target

PRELUDE = """\
import torch
import torch.nn.functional as F
from warpsmith import *

def T(*axes, dtype=torch.bfloat16, **more):
    return Tensor(*axes, dtype=dtype, **more)

def W(*axes, **more):
    return T(*axes, values=Normal(std=0.02), constant=True, **more)

def H(heads, batch="b", tokens="t", layouts=("split_heads",)):
    return T(batch, heads, tokens, 16, layouts=layouts)

def norm(x, w, eps=1e-5):
    h = x.to(torch.float32)
    return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(torch.bfloat16)

def turn(x, cos, sin):
    return x * cos.unsqueeze(-3) + torch.cat((-x[..., 8:], x[..., :8]), -1) * sin.unsqueeze(-3)

def turn_pairs(x, cos, sin):
    turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    return x * cos.unsqueeze(1) + turned * sin.unsqueeze(1)

def sdpa(q, k, v, **options):
    y = F.scaled_dot_product_attention(q, k, v, attn_mask=None, enable_gqa=True, **options)
    return y.transpose(1, 2).contiguous()

def attend(q, k, v, **options):
    k, v = (x.repeat_interleave(2, 1) for x in (k, v))
    return F.scaled_dot_product_attention(q, k, v, **options)
"""
ROWS, GAIN = 'x=T("b", "t", 64)', "w=W(64)"
NORM = f"{GAIN}, {ROWS}"
PAIR = f'{ROWS}, u=T("b", "t", 64)'
MLP = f"down=W(64, 96), up=W(96, 64), {ROWS}, gate=W(96, 64)"
QKV = "v=H(2), q=H(4), k=H(2)"
CACHE = 'q=T("b", 4, 1, 16), v=T("b", 2, "t", 16), k=T("b", 2, "t", 16)'
ANGLES = 'sin=T("b", "t", 16), cos=T("b", "t", 16)'
ROPE = "turn(q, cos, sin), turn(k, cos, sin)"
LOSS = 'y=T("t", dtype=torch.int64, values=Integers(0, 64), special=(-100,)), x=T("t", 64)'


class Like(NamedTuple):
    op: str
    inputs: str
    result: str


ALIKE = {
    "a norm as transformers writes it": Like("rmsnorm", NORM, "norm(x, w)"),
    "a norm with the default epsilon": Like("rmsnorm", NORM, "F.rms_norm(x, (64,), w)"),
    "a norm without an epsilon": Like("rmsnorm", NORM, "norm(x, w, 0)"),
    "a norm of one row": Like("rmsnorm", "x=T(64), w=W(1, 1, 64)", "norm(x, w[0, 0], 1e-12)"),
    "a norm of heads, transposed": Like(
        "rmsnorm", 'x=T(1, "t", 4, 64), w=W(64)', "norm(x, w).transpose(1, 2)"
    ),
    "a norm of split heads": Like("rmsnorm", "x=H(4), w=W(16)", "norm(x, w)"),
    "a norm that is flattened": Like("rmsnorm", NORM, "[norm(x, w).view(-1, 4, 16)]"),
    "a sum and then its norm": Like("add_rmsnorm", f"{GAIN}, {PAIR}", "x + u, norm(x + u, w)"),
    "only the norm of a sum": Like("add_rmsnorm", f"{PAIR}, {GAIN}", "norm(x + u, w)"),
    "a product into heads": Like(
        "linear",
        f"w=W(64, 64), {ROWS}",
        "F.linear(x, w).view(*x.shape[:2], 2, 32).transpose(1, 2)",
    ),
    "a product with a transposed weight": Like(
        "linear", f'{ROWS}, w=W(64, 96, layouts=("transposed",))', "x @ w"
    ),
    "a gated MLP": Like("gated_mlp", MLP, "(F.silu(x @ gate.T) * (x @ up.T)) @ down.T"),
    "a gated MLP with stacked weights": Like(
        "gated_mlp",
        f"{ROWS}, both=W(192, 64), down=W(64, 96)",
        "(F.silu(x @ both[:96].T) * (x @ both[96:].T)) @ down.T",
    ),
    "up before gate": Like("swiglu", PAIR, "x * u * u.sigmoid()"),
    "gate and up as halves": Like("swiglu", ROWS, "F.silu(x[..., 32:]) * x[..., :32]"),
    "rope on split heads": Like("rope", f"k=H(2), {ANGLES}, q=H(4)", ROPE),
    "rope on dense heads": Like(
        "rope", f'q=H(4, layouts=("contiguous", "split_heads")), k=H(2), {ANGLES}', ROPE
    ),
    "rope on one token": Like(
        "rope", 'q=H(4, tokens=1), k=H(2, tokens=1), cos=T("b", 1, 16), sin=T("b", 1, 16)', ROPE
    ),
    "rope with angles for the whole batch": Like(
        "rope", 'q=H(4), k=H(2), cos=T(1, "t", 16), sin=T(1, "t", 16)', ROPE
    ),
    "attention with repeated keys": Like(
        "prefill_attention", QKV, "attend(q, k, v, is_causal=True, scale=0.25).transpose(1, 2)"
    ),
    "attention with its heads merged": Like(
        "prefill_attention", QKV, "attend(q, k, v, is_causal=True).transpose(1, 2).flatten(2)"
    ),
    "attention with the tokens first": Like(
        "prefill_attention",
        'q=T("t", 4, 16), k=T("t", 2, 16), v=T("t", 2, 16)',
        "attend(*(x.transpose(0, 1)[None] for x in (q, k, v)), is_causal=True)[0].transpose(0, 1)",
    ),
    "attention with one head of keys, after the tokens": Like(
        "prefill_attention",
        'q=T("b", "t", 4, 16), k=T("b", "t", 1, 16), v=T("b", "t", 1, 16)',
        "sdpa(*(x.transpose(1, 2) for x in (q, k, v)), is_causal=True)",
    ),
    "decoding against a dense cache": Like("paged_decode", CACHE, "sdpa(q, k, v, scale=0.25)"),
    "decoding with the tokens first": Like(
        "paged_decode",
        'k=T("b", "t", 2, 16), v=T("b", "t", 2, 16), q=T("b", 4, 16)',
        "sdpa(q[:, :, None], k.transpose(1, 2), v.transpose(1, 2)).flatten(1)",
    ),
    "a norm that moves to a GPU": Like("rmsnorm", NORM, 'norm(x.cuda(), w.to("cuda:0"))'),
    "a softmax of slices": Like(
        "softmax", 'x=T("t", 64, layouts=("contiguous", "sliced"))', "x.softmax(1)"
    ),
    "a loss in the logits' dtype": Like(
        "cross_entropy", LOSS, 'F.cross_entropy(x, y, reduction="none")'
    ),
}
UNLIKE = {
    "Gemma's norm": (NORM, "norm(x, 1 + w)"),
    "LayerNorm": (NORM, "F.layer_norm(x, (64,), w)"),
    "epsilon outside the root": (NORM, "w * x / (x.pow(2).mean(-1, True).sqrt() + 1e-6)"),
    "a tiny one outside the root": (NORM, "w * x / (x.pow(2).mean(-1, True).sqrt() + 1e-12)"),
    "GELU for SiLU": (PAIR, "F.gelu(x) * u"),
    "a clamped gate": (PAIR, "F.silu(x.clamp(max=7)) * u"),
    "an MLP with GELU": (MLP, "(F.gelu(x @ gate.T) * (x @ up.T)) @ down.T"),
    "interleaved rope": (f"q=H(4), k=H(2), {ANGLES}", ROPE.replace("turn", "turn_pairs")),
    "log_softmax": (ROWS, "x.log_softmax(-1)"),
    "softmax with zeros for a masked row": (
        'x=T("t", 64, special=(-torch.inf,))',
        "x.softmax(-1).nan_to_num(0.0)",
    ),
    "softmax that takes zeros for padding": (ROWS, "x.masked_fill(x == 0, -torch.inf).softmax(-1)"),
    "a norm that marks rows of zeros": (NORM, "norm(x, w).where(x.any(-1, True), 1)"),
    "softmax on another axis": ("x=T(4096, 4096)", "x.softmax(0)"),
    "softmax that keeps fp32's digits": (ROWS, "x.float().softmax(-1)"),
    "label smoothing": (LOSS, 'F.cross_entropy(x, y, reduction="none", label_smoothing=0.01)'),
    "another padding index": (
        LOSS.replace("-100", "-1"),
        'F.cross_entropy(x, y, reduction="none", ignore_index=-1)',
    ),
    "attention that is not causal": (QKV, "attend(q, k, v)"),
    "attention with another scale": (QKV, "attend(q, k, v, is_causal=True, scale=0.24)"),
    "decoding that sees only the first key": (CACHE, "sdpa(q, k, v, is_causal=True)"),
    "decoding with another scale": (CACHE, "sdpa(q, k, v, scale=0.24)"),
    "Gemma's norm of a sum": (f"{PAIR}, {GAIN}", "x + u, norm(x + u, 1 + w)"),
    "a norm that is then added": (f"{PAIR}, {GAIN}", "x + u, x + norm(u, w)"),
    "a reference that fails": (NORM, "norm(x, w) @ x"),
    "a product with an activation": ('x=T("t", 8192), w=W(8192, 8192)', "(x @ w.T).relu()"),
    "a weight that would have to be copied": (f"{ROWS}, w=W(64, 64)", "x @ w"),
}


@pytest.fixture
def target(tmp_path):
    def write(inputs, result):
        path = tmp_path / "target.py"
        names = [each.split("=")[0].split()[-1] for each in f" {inputs}".split("), ")]
        names = [name for name in names if name not in ("layouts", "special")]
        sizes = {axis: 8 for axis in "bt" if f'"{axis}"' in inputs}
        if "=H(" in inputs:
            sizes = {"b": 8} if "tokens=1" in inputs else {"b": 8, "t": 8}
        path.write_text(
            f"{PRELUDE}\ndef reference({', '.join(names)}):\n    return {result}\n\n"
            f"context = Context(reference, inputs=dict({inputs}), workloads=[{sizes}])\n"
        )
        return read_target(path)

    return write


@pytest.fixture(scope="module")
def ops():
    return {op: read_target(op) for op in op_names()}


def matches(target, ops):
    matcher = Matcher(target)
    return {name: a for name, op in ops.items() if (a := matcher.adapter_for(op, is_library=True))}


def strict_kernel(op, adapter):
    """The op's reference behind the adapter. It fails on a layout that the op does not declare."""
    module = load_module(adapter.around(f"{op.reference}\nrun = {op.function}\n"), "kernel.py")
    inner = getattr(module, "kernel_run", module.run)

    def checked(*inputs):
        for x, declared, view in zip(inputs, op.inputs, adapter.arguments, strict=True):
            assert x.ndim == len(declared.axes)
            assert any(
                has_layout(layout, x.shape, x.stride())
                and (layout in SLICES or x.data_ptr() % 64 == 0)
                for layout in (*declared.layouts, *["broadcast"] * view.is_repeated)
            )
        return inner(*inputs)

    module.kernel_run = checked
    return module.run if adapter.wraps else checked


def laid_out(x, layout):
    dtype = str(x.dtype).removeprefix("torch.")
    copy = allocate(Form(shape=x.shape, dtype=dtype, layout=layout, ragged=True), "cpu")
    write(copy, x)
    return copy


@pytest.mark.parametrize("case", ALIKE)
def test_an_op_is_served_at_any_size_and_in_each_layout(target, ops, case):
    op, inputs, result = ALIKE[case]
    source = target(inputs, result)
    [(found, adapter)] = matches(source, ops).items()
    assert found == op
    context, run = source.load(), strict_kernel(ops[op], adapter)
    for batch, tokens, layout in ((1, 1, 0), (1, 6, 0), (4, 1, -1), (4, 6, -1), (4, 4, 0)):
        sizes, tensors = {"b": batch, "t": tokens}, context.inputs.values()
        values = [
            torch.randn(x.shape(sizes)) / 300
            if x.dtype.is_floating_point
            else torch.randint(64, x.shape(sizes))
            for x in tensors
        ]
        wanted = call(context, values, InFp32({}))
        with InFp32({}):
            given = run(*map(laid_out, values, (x.layouts[layout] for x in tensors)))
        assert type(given).__name__ == wanted.container
        given = [given] if wanted.container == "Tensor" else given
        assert all(agree(*pair) for pair in zip(given, wanted.tensors, strict=True))


@pytest.mark.parametrize("case", UNLIKE)
def test_a_look_alike_gets_no_kernel(target, ops, case):
    assert not matches(target(*UNLIKE[case]), ops)


def test_each_op_of_the_library_matches_only_itself_and_needs_no_adapter(ops):
    for name, op in ops.items():
        [(found, adapter)] = matches(op, ops).items()
        assert (found, adapter.around("source")) == (name, "source")


@pytest.mark.parametrize("name", op_names())
def test_each_op_of_the_library_is_found_with_its_inputs_reversed(ops, tmp_path, name):
    if name == "fp8_linear" and torch.__version__ < "2.13":
        pytest.skip("this torch has no fp8 product on a CPU")
    names = [each.name for each in ops[name].inputs]
    mine = f"def mine({', '.join(names[::-1])}):\n    return {name}({', '.join(names)})\n"
    text = ops[name].text.replace(
        f"context = Context(\n    {name},", f"{mine}context = Context(mine,"
    )
    [(found, adapter)] = matches(context_from(text, tmp_path / "mine.py"), ops).items()
    assert (found, adapter.parameters) == (name, tuple(names[::-1]))
    assert adapter.returned is None or name == "rope"  # whose two halves may change places


@pytest.mark.parametrize("case", ["decoding against a dense cache", "rope on one token"])
def test_a_kernel_gets_the_memory_of_the_inputs_themselves(target, ops, case):
    op, *written = ALIKE[case]
    source = target(*written)
    tensors = source.load().inputs.items()
    inputs = {name: torch.zeros(x.shape({"b": 3, "t": 5})) for name, x in tensors}
    adapter = matches(source, ops)[op]
    assert not any(adapter.guards)
    given = [evaluated(view.text, inputs).data_ptr() for view in adapter.arguments if view.input]
    assert sorted(given) == sorted(x.data_ptr() for x in inputs.values())


def test_an_input_that_is_changed_reaches_the_kernel_as_it_is(context_file):
    def written(name, parameters, body):
        inputs = "dict.fromkeys('xy', Tensor('t', 64, dtype=torch.float32))"
        more = "constraints=Constraints(mutates=('y',))"
        return read_target(context_file(body, inputs, '[{"t": 4}]', parameters, more, name))

    origin = written("origin", "x, y", "y.add_(x * x)")
    adapter = Matcher(written("alike", "y, x", "y += x.square()")).adapter_for(origin)
    x, y = torch.full((3, 64), 2.0), torch.ones(3, 64)
    assert load_module(adapter.around("def run(a, b): b += a * a"), "k.py").run(y, x) is None
    assert (y == 5).all()
    assert not Matcher(written("unlike", "y, x", "y += x")).adapter_for(origin)


def test_heads_that_lie_split_reach_the_kernel_without_a_copy(target, ops):
    adapter = matches(target(*ALIKE["rope on split heads"][1:]), ops)["rope"]
    assert not any(adapter.guards)
    texts = {view.text for view in adapter.arguments[:2]}
    assert texts == {f"{x}.transpose(-3, -2).flatten(0, 1)" for x in "qk"}


@pytest.mark.parametrize(
    ("op", "inputs", "result"),
    [
        ("linear", 'x=T("b", "t", 1 << 16), w=W(1 << 22, 1 << 16)', "F.linear(x, w)"),
        ("linear", 'x=T("t", 1024), w=W(1024, 1024)', "(x.view(-1, 1024) @ w.T).view(-1, 8, 128)"),
        (
            "linear",
            "x=T(2, 2048, 2048), w=W(2048, 2048)",
            "F.linear(x, w).view(2, 2048, -1, 64).transpose(1, 2)",
        ),
        (
            "gated_mlp",
            "x=T(1, 512, 8192), gate=W(28672, 8192), up=W(28672, 8192), down=W(8192, 28672)",
            "F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)",
        ),
        (
            "prefill_attention",
            "q=T(1, 32, 128, 128), k=T(1, 8, 128, 128), v=T(1, 8, 128, 128)",
            "sdpa(q, k, v, is_causal=True, scale=0.08838834764831845).reshape(1, 128, -1)",
        ),
        ("rope", "cos=T(1, 1, 16), sin=T(1, 1, 16), q=T(1, 32, 1, 16), k=T(1, 8, 1, 16)", ROPE),
        ("rope", "cos=T(1, 8, 16), sin=T(1, 8, 16), q=T(8, 4, 8, 16), k=T(8, 2, 8, 16)", ROPE),
        ("softmax", "x=T(1 << 20, 1 << 20)", "x.softmax(1)"),
        ("rmsnorm", "x=T(1 << 30, 4096), w=W(4096)", "F.rms_norm(x, (4096,), w, 1e-5)"),
    ],
)
def test_fixed_sizes_may_be_large_or_equal_or_spelled_out(target, ops, op, inputs, result):
    assert list(matches(target(inputs, result), ops)) == [op]
