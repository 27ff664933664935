"""Registers a release as an op of torch.library, which torch.compile keeps in its graph.

Exported packages hold a copy of this, so it imports only the stdlib and torch.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.autograd import forward_ad

REMEMBERED_FORMS = 4096

Form = tuple[torch.Size, tuple[int, ...], torch.dtype, torch.device]


class Chooser(Protocol):
    """The dispatcher of an exported file."""

    reference: Callable[..., Any]

    def choose(self, inputs: Sequence[Any]) -> Any: ...

    def follow(self, rule: Any, inputs: Sequence[torch.Tensor]) -> Any: ...

    def valid_inputs_like(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]: ...


class Signature(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    mutated: tuple[int, ...]
    returned: tuple[int, ...]
    """Among the reference's results. An op may not return an input that it changes."""
    may_be_captured: bool
    """Whether its kernels were verified inside a CUDA graph."""

    @property
    def schema(self) -> str:
        kinds = [f"Tensor(a{n}!)" if n in self.mutated else "Tensor" for n in self.places]
        parameters = ", ".join(f"{kinds[n]} {self.parameters[n]}" for n in self.places)
        return f"{self.name}({parameters}) -> ({', '.join(['Tensor'] * len(self.returned))})"

    @property
    def places(self) -> range:
        return range(len(self.parameters))


def register(library: torch.library.Library, signature: Signature, dispatcher: Chooser) -> Any:
    name, body = signature.name, _Body(signature, dispatcher)
    library.define(signature.schema)
    op = getattr(getattr(torch.ops, library.ns), name)

    def with_gradients(*inputs: torch.Tensor) -> Any:
        is_needed = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
        if is_needed or forward_ad._current_level >= 0:
            return body.by_reference(*inputs)
        with torch._C._AutoDispatchBelowAutograd():
            result = op.default(*inputs)
        if signature.mutated:  # so that a backward pass which saved one of them notices
            torch.autograd.graph.increment_version([inputs[n] for n in signature.mutated])
        return result

    library.impl(name, body.by_kernel, "CompositeExplicitAutograd")
    library.impl(name, with_gradients, "Autograd")
    for key in ("AutocastCPU", "AutocastCUDA"):  # where the reference gives other dtypes
        library.impl(name, body.by_reference, key)
    torch.library.register_fake(op.default, body.fake, lib=library)
    return op


def is_being_captured(x: torch.Tensor) -> bool:
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def as_results(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def foreseen(
    dispatcher: Chooser, inputs: Sequence[torch.Tensor]
) -> tuple[Sequence[Any], Sequence[torch.Tensor]]:
    """The reference's results for fake inputs, and the inputs that it got."""
    try:
        return as_results(dispatcher.reference(*inputs)), inputs
    except Exception:  # it reads values; if the inputs are at fault, it raises again
        with unset_fake_temporarily(), torch.no_grad():
            real = dispatcher.valid_inputs_like(inputs)
            return as_results(dispatcher.reference(*real)), real


class _Body:
    def __init__(self, signature: Signature, dispatcher: Chooser) -> None:
        self._signature = signature
        self._dispatcher = dispatcher
        self._promised = lru_cache(REMEMBERED_FORMS)(self._strides_for)

    def by_kernel(self, *inputs: torch.Tensor) -> Any:
        dispatcher = self._dispatcher
        rule = dispatcher.choose(inputs)
        if (
            not rule
            or rule.kernel == "compiled"  # which would compile inside a compiled graph
            or (not self._signature.may_be_captured and is_being_captured(inputs[0]))
        ):
            result = dispatcher.reference(*inputs)
        else:
            result = dispatcher.follow(rule, inputs)
        promised = self._promised(*[(x.shape, x.stride(), x.dtype, x.device) for x in inputs])
        # Compiled code relies on the strides of fake(), and may write over an output.
        taken = [x.untyped_storage() for x in inputs]
        outputs = []
        for y, strides in zip(self._returned(as_results(result)), promised, strict=True):
            if y.storage_offset() or y.untyped_storage() in taken or not _has(y, strides):
                y = y.new_empty_strided(y.shape, strides).copy_(y)
            taken.append(y.untyped_storage())
            outputs.append(y)
        return _packed(outputs)

    def by_reference(self, *inputs: torch.Tensor) -> Any:
        seen, outputs = list(inputs), []
        for y in self._returned(as_results(self._dispatcher.reference(*inputs))):
            is_alias = any(torch._C._is_alias_of(y, x) for x in seen)  # type: ignore[attr-defined]
            outputs.append(y.clone() if is_alias else y)
            seen.append(y)
        return _packed(outputs)

    def fake(self, *inputs: torch.Tensor) -> Any:
        results, given = foreseen(self._dispatcher, inputs)
        outputs = self._returned(results)
        if given is not inputs:
            outputs = [
                torch.empty_strided(y.shape, y.stride(), dtype=y.dtype, device=y.device)
                for y in outputs
            ]
        return _packed([torch.empty_like(y) for y in outputs])

    def _returned(self, results: Sequence[Any]) -> list[torch.Tensor]:
        return [results[n] for n in self._signature.returned]

    def _strides_for(self, *forms: Form) -> list[tuple[int, ...]]:
        if not self._signature.returned:
            return []
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            inputs = [
                torch.empty_strided(shape, strides, dtype=dtype, device=device)
                for shape, strides, dtype, device in forms
            ]
            return [y.stride() for y in as_results(self.fake(*inputs))]


def _has(y: torch.Tensor, strides: tuple[int, ...]) -> bool:
    if (found := y.stride()) == strides:
        return True
    return all(a == b for a, b, size in zip(found, strides, y.shape, strict=True) if size > 1)


def _packed(outputs: Sequence[torch.Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
