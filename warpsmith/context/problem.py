"""A KernelBench problem at work: its inputs, its weights, and the module of a solution."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from warpsmith.context.context import Context
from warpsmith.context.module import load_module
from warpsmith.context.seeding import seeded_on
from warpsmith.context.source import Problem
from warpsmith.context.weights import Tame, construct, find_twins


def held_tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, then buffers, then tensors that are plain attributes."""
    plain = {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    }
    return (
        dict(model.named_parameters(remove_duplicate=False))
        | dict(model.named_buffers(remove_duplicate=False))
        | plain
    )


class ProblemContext(Context):
    """The file that a problem is translated into ends with one of these.

    Databases hold that file, so this class keeps its place and the arguments that it ever took.
    """

    makes_inputs = True

    def __init__(
        self,
        *arguments: Any,
        make: Callable[[], nn.Module],
        sample: Callable[[], list[Any]],
        places: Sequence[tuple[dict[str, Any], str]] = (),
        **options: Any,
    ) -> None:
        """`places` are where the reference puts the weights that it is given into the model."""
        super().__init__(*arguments, **options)
        self._make, self._sample = make, sample
        self._originals = [(table, name, table[name]) for table, name in places]

    def forget_weights(self) -> None:
        for table, name, original in self._originals:
            table[name] = original

    def made_inputs(self, device: torch.device, seed: int) -> dict[str, torch.Tensor]:
        # Made on the device, because the largest problems take a minute on a CPU.
        with seeded_on(device, seed):
            tensors = [x for x in self._sample() if isinstance(x, torch.Tensor)]
        fresh = [name for name, tensor in self.inputs.items() if not tensor.constant]
        return dict(zip(fresh, tensors, strict=True))

    def made_constants(self, seed: int) -> dict[str, torch.Tensor]:
        names = [name for name, tensor in self.inputs.items() if tensor.constant]
        weights = held_tensors(construct(self._make, seed)).values() if names else ()
        return {name: weight.detach() for name, weight in zip(names, weights, strict=True)}


class Solution:
    """Makes a `ModelNew` callable like a run(). It ignores the given weights for its own."""

    def __init__(self, model_class: Callable[..., nn.Module], problem: Problem) -> None:
        self._problem = problem
        original = load_module(problem.text, "problem.py")
        self._make = lambda: model_class(*original.get_init_inputs())
        self._make_original = lambda: original.Model(*original.get_init_inputs())
        self._twins: dict[Tame, Tame] | None = None
        self._seed: int | None = None

    def construct(self, seed: int, device_type: str) -> None:
        if self._twins is None:
            self._twins = find_twins(self._make, self._make_original)
        if seed != self._seed:
            self._model = self._cast(construct(self._make, seed, self._twins), device_type)
            self._seed = seed

    def construct_empty(self, device_type: str) -> None:
        """For fake tensors, which have no values to draw."""
        with torch.device(device_type):
            self._model = self._cast(self._make().eval(), device_type)

    def _cast(self, model: nn.Module, device_type: str) -> nn.Module:
        dtype = vars(torch)[self._problem.dtype] if self._problem.dtype else None

        def cast(x: torch.Tensor) -> torch.Tensor:
            return x.to(device_type, dtype if x.is_floating_point() else None)

        for module in model.modules():  # to() would pass over the plain attributes
            plain = {name: x for name, x in vars(module).items() if isinstance(x, torch.Tensor)}
            vars(module).update({name: cast(x) for name, x in plain.items()})
        return model.to(device_type, dtype)

    def __call__(self, *inputs: torch.Tensor) -> Any:
        tensors, scalars = iter(inputs), self._problem.scalars
        return self._model(
            *[scalars[n] if n in scalars else next(tensors) for n in self._problem.arguments]
        )
