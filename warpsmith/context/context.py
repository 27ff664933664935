import copy
import inspect
import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from warpsmith.context.axes import Sizes, is_whole, scaling
from warpsmith.context.constraints import Constraints
from warpsmith.context.harness import Harness
from warpsmith.context.layout import Layout
from warpsmith.context.tensor import Integers, Tensor, plain_axis
from warpsmith.errors import BrokenContext, suggestion

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

MAX_WORKLOADS = 64  # the judge holds each one's case, and compiles a baseline for each


def label(sizes: Sizes) -> str:
    return " ".join(f"{axis}={size}" for axis, size in sizes.items()) or "fixed sizes"


@dataclass(frozen=True)
class Workload:
    """One size for each axis, and how much it counts in the overall speedup."""

    sizes: Sizes
    weight: float = 1.0


class Context:
    """What to optimize: a PyTorch reference, its inputs, and the sizes that matter."""

    makes_inputs = False

    def __init__(
        self,
        reference: Callable[..., Any],
        *,
        inputs: Mapping[str, Tensor],
        workloads: Sequence[Sizes | Workload],
        cpu_workloads: Sequence[Sizes | Workload] | None = None,
        fixed: Sequence[str] = (),
        constraints: Constraints | None = None,
        harness: Harness | None = None,
        name: str | None = None,
        hints: str = "",
    ) -> None:
        self.reference = reference
        self.inputs = _in_parameter_order(reference, inputs)
        self.axes = _named_axes(self.inputs)
        self.fixed = self._known_axes(fixed)
        self.free = tuple(axis for axis in self.axes if axis not in self.fixed)
        self.workloads = self._checked(workloads)
        self.cpu_workloads = self._checked(workloads if cpu_workloads is None else cpu_workloads)
        self.constraints = self._fitting(constraints or Constraints())
        self.harness = harness or Harness()
        if not isinstance(self.harness, Harness):
            raise BrokenContext("harness must be a warpsmith.Harness(...).")
        if not isinstance(hints, str):
            raise BrokenContext(f"hints must be one string, not {hints!r}.")
        self.name = name
        self.hints = hints

    @property
    def mutated(self) -> tuple[int, ...]:
        """The positions of the inputs that the reference changes."""
        return tuple(n for n, name in enumerate(self.inputs) if name in self.constraints.mutates)

    @property
    def timed_layouts(self) -> dict[str, Layout]:
        return {name: tensor.layouts[0] for name, tensor in self.inputs.items()}

    def workloads_on(self, device_type: str) -> tuple[Workload, ...]:
        return self.cpu_workloads if device_type == "cpu" else self.workloads

    def fixed_in(self, sizes: Sizes) -> Sizes:
        return {axis: sizes[axis] for axis in self.fixed}

    def has_shapes_at(self, sizes: Sizes) -> bool:
        return is_whole([tensor.axes for tensor in self.inputs.values()], sizes)

    def changed(
        self,
        inputs: Mapping[str, Tensor],
        workloads: Sequence[Sizes | Workload],
        cpu_workloads: Sequence[Sizes | Workload],
        constraints: Constraints,
    ) -> "Context":
        """The inputs keep their names and axes."""
        other = copy.copy(self)
        other.inputs, other.constraints = dict(inputs), self._fitting(constraints)
        other.workloads, other.cpu_workloads = map(self._checked, (workloads, cpu_workloads))
        return other

    def made_inputs(self, device: "torch.device", seed: int) -> "dict[str, torch.Tensor]":
        """For a format that brings its own way of drawing inputs."""
        return {}

    def forget_weights(self) -> None:
        """For a format whose reference holds on to those of its last call."""

    def made_constants(self, seed: int) -> "dict[str, torch.Tensor]":
        return {}

    def _known_axes(self, fixed: Sequence[str]) -> tuple[str, ...]:
        axes = tuple(map(plain_axis, fixed)) if isinstance(fixed, tuple | list) else None
        if axes is None or any(axis not in self.axes for axis in axes):
            raise BrokenContext(f"fixed must be a tuple out of {self.axes}, not {fixed!r}.")
        return axes

    def _fitting(self, constraints: Constraints) -> Constraints:
        if not isinstance(constraints, Constraints):
            raise BrokenContext("constraints must be a warpsmith.Constraints(...).")
        constraints = replace(
            constraints,
            mutates=tuple(map(_parameter, constraints.mutates)),
            batch_invariant=plain_axis(constraints.batch_invariant),
        )
        named = [("mutates", name, list(self.inputs)) for name in constraints.mutates]
        if constraints.batch_invariant is not None:
            named.append(("batch_invariant", constraints.batch_invariant, list(self.free)))
        for field, name, known in named:
            if name not in known:
                raise BrokenContext(f"{field} names {name!r}. It must be one of {known}.")
        for name, tensor in self.inputs.items():
            bound = tensor.values.high if isinstance(tensor.values, Integers) else 0
            if bound == constraints.batch_invariant:
                raise BrokenContext(
                    f"batch_invariant names {bound!r}, which {name} indexes. "
                    "Name the axis that counts the rows of a batch."
                )
        for name in constraints.mutates:
            if "broadcast" in self.inputs[name].layouts:
                raise BrokenContext(f"{name} is changed in place, so it cannot be broadcast.")
        return constraints

    def _checked(self, given: Sequence[Sizes | Workload]) -> tuple[Workload, ...]:
        if not given or not isinstance(given, Sequence):
            example = dict.fromkeys(self.axes, 1024)
            raise BrokenContext(f"workloads must be a list of one or more, such as [{example}].")
        if len(given) > MAX_WORKLOADS:
            raise BrokenContext(
                f"There are {len(given)} workloads, and the limit is {MAX_WORKLOADS}. Keep those "
                "that matter most: a winner also serves the sizes around its workloads."
            )
        workloads: list[Workload] = []
        for entry in given:
            workload = entry if isinstance(entry, Workload) else Workload(entry)
            sizes = self._ordered(workload.sizes)
            if not (isinstance(workload.weight, int | float) and 0 < workload.weight < math.inf):
                raise BrokenContext(f"The workload {label(sizes)} needs a weight above 0.")
            if any(sizes == earlier.sizes for earlier in workloads):
                raise BrokenContext(
                    f"The workload {label(sizes)} is listed twice. "
                    "List it once, as Workload(sizes, weight=2)."
                )
            workloads.append(Workload(sizes, workload.weight))
        return tuple(workloads)

    def _ordered(self, sizes: Sizes) -> Sizes:
        if not isinstance(sizes, Mapping):
            raise BrokenContext(f"A workload maps each of {self.axes} to a size, unlike {sizes!r}.")
        sizes = _respelled(sizes, plain_axis, "A workload")
        for axis, size in sizes.items():
            if axis not in self.axes:
                hint = suggestion(str(axis), self.axes) or f" The axes are {list(self.axes)}."
                raise BrokenContext(f"A workload names {axis!r}, which no input has.{hint}")
            if type(size) is not int or size < 1:
                raise BrokenContext(f"The size of {axis} must be a positive integer, not {size!r}.")
        if missing := [axis for axis in self.axes if axis not in sizes]:
            hint = ' A multiple is written as "2*inner".' if "*" in missing[0] else ""
            raise BrokenContext(
                f"The workload {dict(sizes)} needs a size for {missing[0]!r}.{hint}"
            )
        for name, tensor in self.inputs.items():
            try:
                tensor.shape(sizes)
            except ValueError as error:
                raise BrokenContext(f"In {name}, {error}. Choose another size.") from None
        return {axis: sizes[axis] for axis in self.axes}


def _parameter(name: Any) -> Any:
    """As Python reads it in a def, where the micro sign is a Greek mu."""
    return unicodedata.normalize("NFKC", name) if isinstance(name, str) else name


def _respelled(table: Mapping[str, T], spell: Callable[[Any], Any], field: str) -> dict[str, T]:
    spellings: dict[str, str] = {}
    for key in table:
        if (first := spellings.setdefault(spell(key), key)) is not key:
            raise BrokenContext(f"{field} has {first!a} and {key!a}, which are one name. Keep one.")
    return {name: table[key] for name, key in spellings.items()}


def _in_parameter_order(
    reference: Callable[..., Any], inputs: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    if not inspect.isfunction(reference):
        raise BrokenContext("The reference must be a Python function. Wrap it in a def.")
    if not inputs or not isinstance(inputs, Mapping):
        raise BrokenContext('inputs must map names to tensors, as in {"x": Tensor(...)}.')
    inputs = _respelled(inputs, _parameter, "inputs")
    for name, tensor in inputs.items():
        if not isinstance(tensor, Tensor):
            raise BrokenContext(f"The input {name!r} must be a warpsmith.Tensor(axes, dtype=...).")
    signature = inspect.signature(reference)
    parameters = list(signature.parameters.values())
    leading, rest = parameters[: len(inputs)], parameters[len(inputs) :]
    names = [p.name for p in leading if p.kind is p.POSITIONAL_OR_KEYWORD]
    if set(names) != set(inputs) or any(p.default is p.empty for p in rest):
        raise BrokenContext(
            f"The reference takes {signature}, but inputs names {', '.join(map(str, inputs))}. "
            "Declare one input for each parameter; trailing ones with defaults may be left out."
        )
    return {name: inputs[name] for name in names}


def _named_axes(inputs: Mapping[str, Tensor]) -> tuple[str, ...]:
    named = [axis for tensor in inputs.values() for axis in tensor.axes if isinstance(axis, str)]
    axes = [axis for axis in named if scaling(axis)[0] == axis]
    for axis in named:
        if (name := scaling(axis)[0]) not in axes:
            hint = suggestion(name, axes) or " Some input must have that axis whole."
            raise BrokenContext(f"{axis!r} depends on {name!r}, which is no axis.{hint}")
    for name, tensor in inputs.items():
        if isinstance(tensor.values, Integers):
            for bound in (tensor.values.low, tensor.values.high):
                if isinstance(bound, str) and bound not in axes:
                    hint = suggestion(bound, axes) or " Use a number."
                    raise BrokenContext(f"{name} is bounded by {bound!r}, which is no axis.{hint}")
    return tuple(dict.fromkeys(axes))
