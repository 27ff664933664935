"""Gives modules a forward() of their own. Their classes, parameters and hooks stay the same."""

import copy
import inspect
import secrets
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, update_wrapper
from itertools import chain, islice
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import fx, nn
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch._dynamo.comptime import ComptimeContext, comptime

from warpsmith.context.text import summary
from warpsmith.shipping.swapping.aligning import align
from warpsmith.shipping.swapping.functions import functions_in, with_stand_ins
from warpsmith.shipping.swapping.part import Part
from warpsmith.shipping.swapping.rewriting import Rewriter
from warpsmith.shipping.swapping.stand_in import StandIn
from warpsmith.shipping.swapping.trying import placings, try_out

SLOT = "_warpsmith"


class Forwards:
    def __init__(self, model: nn.Module, parts: Sequence[Part]) -> None:
        self.token = secrets.token_hex(4)
        """Empty once undone. Dynamo guards it, and so compiles anew after a change."""
        self._parts = parts
        self._modules: list[nn.Module] = []
        self._wrappers: dict[FunctionType, FunctionType] = {}
        self._twins: dict[FunctionType, FunctionType] = {}
        self._functions: dict[FunctionType, StandIn] = {}
        first = next(chain(model.parameters(), model.buffers()), None)
        self._device = torch.get_default_device() if first is None else first.device
        trials = []
        for path, module in model.named_modules():
            path = ".".join(name for name in path.split(".") if name != "_orig_mod")
            _take_off(module)
            if parts and (forward := _forward_of(module)):
                trials.append(self._put_on(path or type(module).__name__, module, forward, model))
        for eager, weights in filter(None, trials):
            try_out(eager.stand_in, weights, self._device)
        for stand_in in self._functions.values():
            try_out(stand_in, [], self._device)

    def undo(self) -> None:
        self.token = ""
        for module in self._modules:
            if getattr(vars(module).get("forward"), "__func__", None) in self._wrappers.values():
                _take_off(module)
        self._modules.clear()

    def _put_on(
        self, path: str, module: nn.Module, forward: FunctionType, model: nn.Module
    ) -> tuple["_Eager", list[torch.Tensor]] | None:
        most = max(len(part.inputs) for part in self._parts)
        tensors = (x for x in chain(module.parameters(), module.buffers()) if _is_a_weight(x))
        weights = list(islice(tensors, most))
        parts = [part for part in self._parts if next(placings(part, weights), None) is not None]
        if any(part.release.device.type == "cpu" for part in parts):
            align(weights)
        is_a_layer = forward.__module__.startswith("torch.") and not module._modules
        if is_a_layer and not parts and module is not model:
            return None
        if forward not in self._wrappers:
            self._wrappers[forward], self._twins[forward] = (
                self._wrapper(forward),
                self._twin(forward),
            )
        eager = _Eager(module, path, forward, self._twins[forward], parts)
        vars(module).update({"forward": MethodType(self._wrappers[forward], module), SLOT: eager})
        self._modules.append(module)
        return (eager, weights) if parts else None

    def _twin(self, forward: FunctionType) -> FunctionType:
        stand_ins = {}
        for name, function in functions_in(forward).items():
            if function not in self._functions:
                self._functions[function] = StandIn(f"{name}()", function, self._parts, function)
            stand_ins[name] = function, self._functions[function]
        return with_stand_ins(forward, stand_ins) if stand_ins else forward

    def _wrapper(self, original: FunctionType) -> FunctionType:
        """A method, so that deepcopy binds it to the copy, and pickle saves the class's own."""
        forwards = self

        def announce(context: ComptimeContext) -> None:
            forwards._rewrite_later(context)

        def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if forwards.token:
                if torch.compiler.is_dynamo_compiling():
                    comptime(announce)
                # After a graph break this may run as it is, while Dynamo waits for the next frame.
                elif type(self).forward is original and not get_eval_frame_callback():
                    return vars(self)[SLOT].call(*args, **kwargs)
            return type(self).forward(self, *args, **kwargs)

        # Dynamo compiles one code object only 8 times.
        own = FunctionType(forward.__code__.replace(), globals(), None, None, forward.__closure__)
        update_wrapper(own, original, ("__doc__", "__annotations__"), ())
        return own

    def _rewrite_later(self, context: ComptimeContext) -> None:
        """This reaches the graph whatever its backend, and changes no setting of other models."""
        output = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
        if not output.export and self._rewrite not in output.register_finalizer_fns:
            output.add_graph_finalizer(self._rewrite)

    def _rewrite(self, module: fx.GraphModule) -> None:
        mode = torch._guards.TracingContext.get().fake_mode
        assert mode
        try:
            rewriter = Rewriter(module.graph, mode)
            swaps = list(rewriter.swaps(self._parts))
        except Exception as error:  # the graph is still as it was, and must be compiled
            warnings.warn(f"No release goes into this graph: {summary(error)}.", stacklevel=1)
            return
        for swap in swaps:
            rewriter.apply(swap)
        module.recompile()


class _Eager:
    """What a module's calls go to outside torch.compile. The module holds it, as a copy must."""

    def __init__(
        self,
        module: nn.Module,
        path: str,
        forward: FunctionType,
        twin: FunctionType,
        parts: Sequence[Part],
    ) -> None:
        self._module, self._path, self._parts = module, path, parts
        self._forward, self._twin = forward, twin

    @cached_property
    def call(self) -> Callable[..., Any]:
        return self.stand_in if self._parts else MethodType(self._twin, self._module)

    @cached_property
    def stand_in(self) -> StandIn:
        function, fallback = (MethodType(f, self._module) for f in (self._forward, self._twin))
        return StandIn(self._path, function, self._parts, fallback)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Eager":
        module = copy.deepcopy(self._module, memo)
        return _Eager(module, self._path, self._forward, self._twin, self._parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _forward_of(module: nn.Module) -> FunctionType | None:
    """None if it has none, or if someone else has replaced it, as Accelerate does."""
    forward = inspect.getattr_static(module, "forward")
    return forward if isinstance(forward, FunctionType) and _is_usable(module, forward) else None


def _is_usable(module: nn.Module, forward: FunctionType) -> bool:
    is_missing = forward is vars(nn.Module)["forward"]
    return not (
        is_missing or "forward" in vars(module) or isinstance(module, torch.jit.ScriptModule)
    )


def _is_a_weight(x: torch.Tensor) -> bool:
    return not nn.parameter.is_lazy(x) and x.ndim > 0


def _take_off(module: nn.Module) -> None:
    """Also what an earlier apply() put on, and what a pickle kept of it."""
    function = getattr(vars(module).get("forward"), "__func__", None)
    is_ours = getattr(function, "__globals__", None) is globals()
    if SLOT in vars(module) and (is_ours or function is type(module).forward):
        del vars(module)["forward"], vars(module)[SLOT]
