"""Gives two modules that were written apart the same fresh weights.

Copying a state dict fails a solution that renames its layers or repacks them in its constructor.
So both are constructed under one seed, and values are put in while they are constructed.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn


def construct(make: Callable[[], nn.Module], seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.no_grad(), _untamed(seed):
        torch.default_generator.manual_seed(seed)
        model = make()
        for module in model.modules():
            _untame_module(module, seed)
    return model.eval()


@contextmanager
def _untamed(seed: int) -> Iterator[None]:
    def after_reset(reset: Callable[[nn.Module], None]) -> Callable[[nn.Module], None]:
        def reset_and_untame(module: nn.Module) -> None:
            reset(module)
            _untame_module(module, seed)

        return reset_and_untame

    def on_registration(module: nn.Module, name: str, tensor: Any) -> None:
        _untame(name, tensor, seed)

    stock = {
        kind for layer in vars(nn).values() if isinstance(layer, type) for kind in layer.__mro__
    }
    with ExitStack() as stack:
        for kind in stock:
            if reset := vars(kind).get("reset_parameters"):
                stack.enter_context(mock.patch.object(kind, "reset_parameters", after_reset(reset)))
        hooks = nn.modules.module
        stack.callback(hooks.register_module_parameter_registration_hook(on_registration).remove)
        stack.callback(hooks.register_module_buffer_registration_hook(on_registration).remove)
        yield


def _untame_module(module: nn.Module, seed: int) -> None:
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        _untame(name, tensor, seed)


def _untame(name: str, tensor: torch.Tensor | None, seed: int) -> None:
    """Redraws a scale of ones or a bias of zeros, which a kernel could otherwise ignore.

    The values follow from the seed, the shape and the role alone, not from any name or order,
    and leave the stream of the stock initializers untouched.
    """
    is_parameter = isinstance(tensor, nn.Parameter)
    if tensor is None or not (is_parameter or "running" in name) or nn.parameter.is_lazy(tensor):
        return
    if not tensor.is_floating_point() or tensor.is_meta or not tensor.numel():
        return
    start = tensor.flatten()[0].item()
    if start in (0, 1) and bool((tensor == start).all()):
        role = repr((seed, tensor.numel(), is_parameter, abs(start))).encode()
        generator = torch.Generator().manual_seed(int(hashlib.sha256(role).hexdigest()[:15], 16))
        values = torch.rand(tensor.numel(), generator=generator) + start - 0.5
        tensor.data.copy_(values.view(tensor.shape))
