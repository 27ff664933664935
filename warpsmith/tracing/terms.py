"""Recorded calls as expressions, in which the usual ways to spell one thing are the same."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from warpsmith.tracing.recorder import Call, Seen

_NAMESPACES = ("torch", "torch.Tensor", "torch.nn.functional")  # where one name means one thing
_CASTS = re.compile(r"to|type(_as)?|float|double|half|bfloat16|cpu|cuda")
_IN_PLACE = re.compile(
    r".*[^_]_|__i(add|sub|mul|\w*div|mod|pow|and|or|xor|[lr]shift)__|__setitem__"
)
_FOLLOWS_SIZES = ("squeeze", "scaled_dot_product_attention")  # a rank does, or a default
UNARY = ("neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh", "sigmoid", "relu", "silu")


@dataclass(eq=False)
class Term:
    op: str
    """Empty for a tensor that no known call made."""
    args: tuple[Any, ...]
    dtype: torch.dtype | None
    seen: Seen | None = None
    """None for a step inside one call, which no tensor holds."""
    place: int = -1
    """Of its call."""


class Terms:
    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls
        self.made: list[Term] = []
        self.written: list[set[int]] = []
        """The memory that each call changes."""
        self._reads: list[list[Term]] = []
        self._terms: dict[Seen, tuple[Term, int]] = {}
        self._writes: Counter[int] = Counter()
        for call in calls:
            self._add(call)

    @property
    def follow_sizes(self) -> bool:
        """Whether the same calls may give other terms at other sizes."""
        return any(isinstance(c.result, list) or c.name in _FOLLOWS_SIZES for c in self.calls)

    def of(self, x: Seen) -> Term:
        """A tensor whose memory was written through another is no longer what its call made."""
        term, writes = self._terms.get(x, (None, 0))
        if term is None or writes != self._writes[x.memory]:
            term = Term("", (), x.dtype, x)
            self._terms[x] = term, self._writes[x.memory]
        return term

    def behind(self, outputs: Sequence[Term], inputs: Sequence[Term] = ()) -> set[Term]:
        """The tensors that the outputs are computed from, as far back as the inputs."""
        found, waiting = set(), list(outputs)
        while waiting:
            if (term := waiting.pop()) not in found:
                found.add(term)
                if term.op and term not in inputs:
                    # Of the tensor whose dtype a cast takes, nothing else is used.
                    waiting += term.args[:1] if term.op == "cast" else self._reads[term.place]
        return found

    def _add(self, call: Call) -> None:
        place = len(self._reads)
        self._reads.append(list(map(self.of, call.reads)))
        args, kwargs = self._inside(call.args), self._inside(call.kwargs)
        # Under inference_mode() a change leaves no mark, so the name has to tell.
        in_place = _IN_PLACE.fullmatch(call.name) or call.kwargs.get("inplace")
        changed = call.reads if "out" in call.kwargs else call.reads[:1] if in_place else []
        self.written.append(call.writes | {x.memory for x in changed})
        self._writes.update(self.written[-1])
        if call.obstacle:
            return
        whole = _spelled(call, args, kwargs)
        for n, y in enumerate(call.result if isinstance(call.result, list) else [call.result]):
            if y:
                part = Term("part", (whole, str(n)), None) if y is not call.result else whole
                self.made.append(term := Term(part.op, part.args, y.dtype, y, place))
                self._terms[y] = term, self._writes[y.memory]

    def _inside(self, value: Any) -> Any:
        if isinstance(value, Seen):
            return self.of(value)
        if isinstance(value, tuple | list):
            return (list if isinstance(value, list) else tuple)(map(self._inside, value))
        if isinstance(value, slice):
            return slice(*self._inside((value.start, value.stop, value.step)))
        if isinstance(value, dict):
            return {key: self._inside(each) for key, each in value.items()}
        return value.type if isinstance(value, torch.device) else value


def _spelled(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Term:
    if call.function.rpartition(".")[0] in _NAMESPACES and isinstance(call.result, Seen):
        if _is_a_cast(call):
            return Term("cast", (args[0], call.result.dtype), None)
        # With other arguments than its rule takes, a call stays as it is written.
        with suppress(TypeError):
            if (rule := _RULES.get(call.name)) and (term := rule(*args, **kwargs)):
                return term
    if call.name != "__getitem__":  # where a list and a tuple differ
        args = tuple(tuple(each) if isinstance(each, list) else each for each in args)
    return Term(call.function, (args, tuple(sorted(kwargs.items()))), None)


def _is_a_cast(call: Call) -> bool:
    """One that changes nothing counts."""
    assert isinstance(call.result, Seen)
    if call.name == "dropout":
        return call.kwargs.get("training") is False or call.kwargs.get("p") == 0
    given = (*call.args, *call.kwargs.values())
    return bool(
        _CASTS.fullmatch(call.name)
        and call.args[0].device == call.result.device
        and not any(isinstance(each, torch.memory_format) for each in given)
    )


def _step(op: str, *args: Any) -> Term:
    """PyTorch computes the inside of a fused op in fp32."""
    return Term(op, args, torch.float32)


def _arithmetic(op: str, is_reversed: bool = False) -> Callable[[Any, Any], Term]:
    def rule(a: Any, b: Any) -> Term:
        a, b = (b, a) if is_reversed else (a, b)
        if op == "mul" and a is b:
            return _step("pow", a, 2.0)
        for x, other in ((a, b), (b, a)):
            if op == "mul" and _is(other, "sigmoid") and other.args[0] is x:
                return _step("silu", x)
        if op == "div" and _is(b, "sqrt"):
            return _step("mul", a, Term("rsqrt", b.args, b.dtype))
        is_float = any(
            isinstance(x, Term) and x.dtype and x.dtype.is_floating_point for x in (a, b)
        )
        return _step(op, *(float(x) if is_float and type(x) is int else x for x in (a, b)))

    return rule


def _is(value: Any, op: str) -> bool:
    return isinstance(value, Term) and value.op == op


def _unary(op: str) -> Callable[..., Term | None]:
    return lambda input, *, inplace=False: None if inplace else _step(op, input)


def _from_the_end(x: Term, dim: Any) -> tuple[int, ...]:
    assert x.seen
    dims = dim if isinstance(dim, tuple | list) else [dim]
    return tuple(each - len(x.seen.shape) if each >= 0 else each for each in dims)


def _reduction(op: str) -> Callable[..., Term]:
    return lambda input, dim, keepdim=False: _step(op, input, _from_the_end(input, dim), keepdim)


def _softmax(op: str) -> Callable[..., Term]:
    def rule(input: Term, dim: int, *, dtype: Any = None, _stacklevel: int = 0) -> Term:
        x = Term("cast", (input, dtype), dtype) if dtype else input
        return _step(op, x, _from_the_end(input, dim))

    return rule


def _rms_norm(
    input: Term, normalized_shape: Any, weight: Term | None = None, eps: Any = None
) -> Term | None:
    if len(normalized_shape) != 1:
        return None
    mean = _step("mean", _step("pow", input, 2.0), (-1,), True)
    normed = _step("mul", input, _step("rsqrt", _step("add", mean, eps)))
    return _step("mul", normed, weight) if weight else normed


def _attention(
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,  # it only allows what would otherwise be an error
) -> Term | None:
    assert query.seen
    scale = query.seen.shape[-1] ** -0.5 if scale is None else scale
    return None if dropout_p else _step("attention", query, key, value, attn_mask, is_causal, scale)


_RULES: dict[str, Callable[..., Term | None]] = {
    **{op: _unary(op) for op in UNARY},
    **{op: _arithmetic(op) for op in ("add", "sub", "mul", "div", "pow")},
    **{f"__{op}__": _arithmetic(op) for op in ("add", "sub", "mul", "pow")},
    **{f"__r{op}__": _arithmetic(op, is_reversed=True) for op in ("add", "sub", "mul", "div")},
    **{op: _reduction(op) for op in ("mean", "sum")},
    **{op: _softmax(op) for op in ("softmax", "log_softmax")},
    "__truediv__": _arithmetic("div"),
    "square": lambda input: _step("pow", input, 2.0),
    "gelu": lambda input, approximate="none": _step("gelu", input, approximate),
    "cat": lambda tensors, dim=0: _step("cat", tuple(tensors), dim),
    "linear": lambda input, weight, bias=None: _step("linear", input, weight, bias),
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
}
