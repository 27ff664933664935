"""A definition at work: the inputs that its workloads bring."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from warpsmith.context.axes import Sizes
from warpsmith.context.context import Context
from warpsmith.context.flashinfer import distributions
from warpsmith.context.flashinfer.recorded import unpacked
from warpsmith.context.flashinfer.specification import Specification


class DefinitionContext(Context):
    """The file that a definition is translated into ends with one of these.

    Databases hold that file, so this class keeps its place and the arguments that it ever took.
    """

    def __init__(
        self,
        *arguments: Any,
        specification: Mapping[str, Any],
        rows: Sequence[Mapping[str, Any]],
        custom: Callable[..., Mapping[str, Any]] | None,
        **options: Any,
    ) -> None:
        """A row has `sizes`, `scalars`, `recorded` tensors, `custom` names and `structures`."""
        super().__init__(*arguments, **options)
        self._specification = Specification.model_validate(specification)
        self._rows = [{**row, "recorded": unpacked(row["recorded"])} for row in rows]
        self._custom = custom

    def make_inputs(self, sizes: Sizes, typical: bool) -> dict[str, torch.Tensor]:
        """As a harness's. It raises at sizes that the definition rules out."""
        listed = [row for row in self._rows if sizes.items() <= row["sizes"].items()]
        rows = listed or self._rows
        row = rows[0] if typical else secrets.choice(rows)
        sizes = row["sizes"] if listed else self._specification.sizes_at(sizes)
        self._specification.check_constraints(sizes, row["scalars"])
        given = {name: x.clone() for name, x in row["recorded"].items()}
        given |= row["scalars"] | self._custom_inputs(row, sizes)
        for name, structure in row["structures"].items():
            tensor = self.inputs[name]
            given[name] = distributions.draw(structure, tensor.shape(sizes), tensor.dtype)
        tensors = {name: torch.as_tensor(x) for name, x in given.items() if name in self.inputs}
        return {name: x for name, x in tensors.items() if typical or not _is_noise(x)}

    def _custom_inputs(self, row: Mapping[str, Any], sizes: Sizes) -> dict[str, Any]:
        if not (self._custom and row["custom"]):
            return {}
        made = self._custom({**sizes, **row["scalars"]}, torch.empty(0).device)
        for name in row["custom"]:
            if name not in made:
                raise ValueError(f"{self._custom.__name__}() gives no {name}")
            if name not in self.inputs and made[name] != row["scalars"][name]:
                raise ValueError(f"{name} is {made[name]} here, and not {row['scalars'][name]}")
        return {name: made[name] for name in row["custom"]}


def _is_noise(x: torch.Tensor) -> bool:
    """The judge may put harsher values in its place. Indices, masks and scales stay as given."""
    if not x.is_floating_point() or x.dtype.itemsize == 1:
        return False
    is_dense = 4 * x.count_nonzero() >= 3 * x.numel()
    return bool(is_dense and x.min() < 0 < x.max() and x.isfinite().all() and x.frac().any())
