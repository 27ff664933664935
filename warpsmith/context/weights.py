"""Gives two modules that were written apart the same fresh weights.

Copying a state dict fails a solution that renames its layers or repacks them in its constructor.
So both are constructed under one seed, and values are put in while they are constructed.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn

Make = Callable[[], nn.Module]


class Tame(NamedTuple):
    """A weight with one value throughout, such as a scale of ones. A kernel could ignore it."""

    number: int
    """Its place in the order of registration."""
    is_parameter: bool
    size: int
    value: float

    @property
    def role(self) -> tuple[bool, int, float]:
        return self.is_parameter, self.size, self.value


def construct(make: Make, seed: int, twins: Mapping[Tame, Tame] | None = None) -> nn.Module:
    """With `twins`, each tame weight gets the values of its twin in another module."""
    return _Construction(seed, twins).of(make)


def find_twins(make: Make, make_original: Make) -> dict[Tame, Tame]:
    """Weights of one role pair up by their names, and the rest in order."""
    ours, originals = _tame_weights(make), _tame_weights(make_original)
    named = {(path, tame.role): tame for tame, path in originals.items() if path}
    twins = {t: named[path, t.role] for t, path in ours.items() if (path, t.role) in named}
    for tame in sorted(ours.keys() - twins.keys()):
        alike = sorted(each for each in originals if each.role == tame.role)
        free = [each for each in alike if each not in twins.values()]
        # A parameter too many is a copy. A buffer too many is the solution's own, such as zeros.
        if choices := free or (alike if tame.is_parameter else []):
            twins[tame] = choices[0]
    return twins


def _tame_weights(make: Make) -> dict[Tame, str]:
    """Each with its path in the finished module, if it is still there."""
    construction = _Construction(0, None)
    prefixes = {module: prefix for prefix, module in construction.of(make).named_modules()}
    return {
        tame: f"{prefixes[module]}.{name}" if module in prefixes else ""
        for tame, (module, name) in construction.found.items()
    }


class _Construction:
    def __init__(self, seed: int, twins: Mapping[Tame, Tame] | None) -> None:
        self.found: dict[Tame, tuple[nn.Module, str]] = {}
        self._seed = seed
        self._twins = twins
        self._numbers: dict[tuple[nn.Module, str], int] = {}

    def of(self, make: Make) -> nn.Module:
        with torch.random.fork_rng(devices=[]), torch.no_grad(), _nan_in_empty(), self._hooks():
            torch.default_generator.manual_seed(self._seed)
            model = make()
            for module in model.modules():
                self._untame_module(module)
        return model.eval()

    def _hooks(self) -> ExitStack:
        def then_untame(reset: Callable[[nn.Module], None]) -> Callable[[nn.Module], None]:
            def both(module: nn.Module) -> None:
                reset(module)
                self._untame_module(module)

            return both

        def then_untame_filled(fill: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
            def both(tensor: torch.Tensor, *value: float, **named: float) -> torch.Tensor:
                fill(tensor, *value, **named)
                for module, name in list(self._numbers):
                    weight = getattr(module, name, None)
                    if isinstance(weight, torch.Tensor) and _are_one(weight, tensor):
                        self._untame(module, name, weight)
                return tensor

            return both

        layers = (layer for layer in vars(nn).values() if isinstance(layer, type))
        stack, hooks = ExitStack(), nn.modules.module
        kinds = {kind for layer in layers for kind in layer.__mro__}
        for kind, name in itertools.product(kinds, ("reset_parameters", "_reset_parameters")):
            if reset := vars(kind).get(name):
                stack.enter_context(mock.patch.object(kind, name, then_untame(reset)))
        for name in ("zeros_", "ones_", "constant_"):
            filling = then_untame_filled(vars(nn.init)[name])
            stack.enter_context(mock.patch.object(nn.init, name, filling))
        stack.callback(hooks.register_module_parameter_registration_hook(self._untame).remove)
        stack.callback(hooks.register_module_buffer_registration_hook(self._untame).remove)
        return stack

    def _untame_module(self, module: nn.Module) -> None:
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            self._untame(module, name, tensor)

    def _untame(self, module: nn.Module, name: str, tensor: Any) -> None:
        """The new values leave the stream of the stock initializers untouched."""
        number = self._numbers.setdefault((module, name), len(self._numbers))
        if (value := _only_value(tensor)) is None:
            return
        tame = Tame(number, isinstance(tensor, nn.Parameter), tensor.numel(), value)
        self.found[tame] = module, name
        if twin := tame if self._twins is None else self._twins.get(tame):
            digest = hashlib.sha256(repr((self._seed, *twin)).encode()).hexdigest()
            generator = torch.Generator().manual_seed(int(digest[:15], 16))
            shifts = torch.rand(tensor.numel(), generator=generator).view(tensor.shape) - 0.5
            tensor.data.copy_(value + (value or 1) * shifts)


def _are_one(a: torch.Tensor, b: torch.Tensor) -> bool:
    """As a parameter and its `data` are."""
    return not nn.parameter.is_lazy(a) and (a.data_ptr(), a.shape) == (b.data_ptr(), b.shape)


def _only_value(tensor: torch.Tensor | None) -> float | None:
    if tensor is None or nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return None
    if not tensor.is_floating_point() or not tensor.numel():
        return None
    first = tensor.flatten()[0]
    # A single number that was drawn at random has more digits than one that was typed.
    is_typed = tensor.numel() > 1 or first == round(first.item(), 2)
    return first.item() + 0.0 if is_typed and first.isfinite() and (tensor == first).all() else None


@contextmanager
def _nan_in_empty() -> Iterator[None]:
    """Or a weight that is yet to be initialized could pass for a bias of zeros."""
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=warned)
