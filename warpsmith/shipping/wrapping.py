"""Puts kernels behind the forward() of a KernelBench problem's model.

A ModelNew embeds this, so it imports only the stdlib, torch and the other embedded modules.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

from warpsmith.shipping.dispatch import Dispatcher


class _Recomputed(torch.autograd.Function):
    """The kernel's result, with the reference's gradients. KernelBench times with those on."""

    @staticmethod
    def forward(ctx: Any, result: list[Any], reference: Any, *tensors: torch.Tensor) -> Any:
        ctx.reference = reference
        ctx.save_for_backward(*tensors)
        return tuple(y.detach() for y in result)  # a view could not be changed in place later

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        needs = ctx.needs_input_grad[2:]
        leaves = [
            x.detach().requires_grad_(n) for x, n in zip(ctx.saved_tensors, needs, strict=True)
        ]
        with torch.enable_grad():
            outputs = _listed(ctx.reference(*leaves))
        pairs = [(y, g) for y, g in zip(outputs, gradients, strict=True) if y.requires_grad]
        torch.autograd.backward([y for y, _ in pairs], [g for _, g in pairs])
        return None, None, *(x.grad for x in leaves)


def through_a_kernel(
    dispatcher: Dispatcher, reference: Callable[..., Any], tensors: Sequence[torch.Tensor]
) -> Any:
    """None where no kernel was verified for these tensors."""
    with torch.no_grad():
        if (rule := dispatcher.choose(tensors)) is None:
            return None
        result = dispatcher.follow(rule, tensors)
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
        return result
    outputs = _Recomputed.apply(_listed(result), reference, *tensors)
    return outputs[0] if isinstance(result, torch.Tensor) else type(result)(outputs)


def is_training(model: torch.nn.Module) -> bool:
    if found := any(module.training for module in model.modules()):
        warnings.warn(
            "The kernel holds for eval mode, so PyTorch runs in training mode. Call .eval().",
            stacklevel=2,
        )
    return found


def construction(model_class: type, *arguments: Any, **named: Any) -> str:
    """What a constructor was told, which a kernel may have built in. It gets the weights anew."""
    bound = inspect.signature(model_class).bind(*arguments, **named)
    bound.apply_defaults()
    given = dict(bound.arguments)
    return repr(tree_map(lambda x: x.shape if isinstance(x, torch.Tensor) else x, given))


def move_plain_tensors(model: torch.nn.Module, move: Callable[..., torch.Tensor]) -> None:
    """to() skips those that are neither parameters nor buffers, and a kernel needs them too."""
    for module in model.modules():
        plain = {name: x for name, x in vars(module).items() if isinstance(x, torch.Tensor)}
        vars(module).update({name: move(x) for name, x in plain.items()})


def _listed(result: Any) -> list[torch.Tensor]:
    return [result] if isinstance(result, torch.Tensor) else list(result)
