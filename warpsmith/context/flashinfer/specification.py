"""A definition as its JSON file has it."""

import ast
import keyword
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from warpsmith.context.axes import Sizes
from warpsmith.context.flashinfer.json_file import Record, composed, read_json, validated
from warpsmith.context.tensor import dtype_named
from warpsmith.errors import BrokenContext, suggestion

_FUNCTIONS = {each.__name__: each for each in (abs, all, any, int, len, max, min, sum)}


def _dtype(text: object) -> torch.dtype:
    if "float4" in str(text):
        raise ValueError("PyTorch cannot compute with 4-bit floats. Declare their bytes as int8.")
    try:
        return dtype_named(str(text))
    except BrokenContext as error:
        raise ValueError(str(error)) from None


class Axis(Record, frozen=True):
    type: Literal["const", "var", "expr"]
    value: PositiveInt | None = None
    expression: str | None = None

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        for kind, field in (("const", "value"), ("expr", "expression")):
            if self.type == kind and getattr(self, field) is None:
                raise ValueError(f'an axis of type {kind} needs "{field}". Add it.')
            if self.type != kind and getattr(self, field) is not None:
                raise ValueError(f'an axis of type {self.type} has no "{field}". Remove it.')
        return self


class Operand(Record, frozen=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True):
    shape: tuple[Annotated[str, AfterValidator(composed)], ...] | None
    """A scalar has none."""
    dtype: Annotated[torch.dtype, BeforeValidator(_dtype)]
    description: str | None = None

    @property
    def may_index(self) -> bool:
        """Bytes and booleans are data."""
        dtype = self.dtype
        return self.shape is not None and not dtype.is_floating_point and dtype.itemsize > 1

    def shape_at(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(int(axis) if axis.isdecimal() else sizes[axis] for axis in self.shape or ())


class Specification(Record, frozen=True):
    name: str = Field(min_length=1)
    op_type: str | None = None
    description: str | None = None
    axes: dict[str, Axis]
    constraints: tuple[str, ...] = ()
    inputs: dict[str, Operand] = Field(min_length=1)
    outputs: dict[str, Operand] = Field(min_length=1)
    reference: str
    custom_inputs_entrypoint: str | None = None

    @property
    def variables(self) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.type == "var"]

    @property
    def constants(self) -> Sizes:
        """The sizes that no workload changes."""
        return self.sizes_at({})

    @property
    def shown(self) -> list[str]:
        """The other axes, as far as the shapes of the inputs show them."""
        axes = (axis for operand in self.inputs.values() for axis in operand.shape or ())
        known = self.constants
        return [axis for axis in dict.fromkeys(axes) if axis in self.axes and axis not in known]

    def axes_of(self, name: str) -> list[str | int]:
        """Of an input, with the constant ones as numbers."""
        constants = self.constants
        shape = self.inputs[name].shape or ()
        return [int(axis) if axis.isdecimal() else constants.get(axis, axis) for axis in shape]

    def sizes_at(self, variables: Sizes) -> Sizes:
        """Of all axes that follow from these."""
        sizes = {name: axis.value for name, axis in self.axes.items() if axis.value} | {**variables}
        for name, axis in self.axes.items():
            if axis.expression and names_in(axis.expression) <= sizes.keys():
                try:
                    size = _evaluated(axis.expression, sizes)
                    is_whole = size == int(size)
                except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
                    size, is_whole = error, False
                if not is_whole:
                    raise ValueError(f"{name} = {axis.expression} is no whole number ({size})")
                sizes[name] = int(size)
        return sizes

    def check_constraints(self, sizes: Sizes, inputs: Mapping[str, Any]) -> None:
        """Those on the values of other inputs than these are passed over."""
        unknown = {
            name: torch.empty(operand.shape_at(sizes), dtype=operand.dtype, device="meta")
            for name, operand in self.inputs.items()
        }
        for constraint in self.constraints:
            try:
                holds = bool(_evaluated(constraint, {**unknown, **inputs, **sizes}))
            except RuntimeError:  # a meta tensor has no values
                continue
            except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
                raise ValueError(f"the constraint `{constraint}` raises {error!r}") from error
            if not holds:
                raise ValueError(f"the constraint `{constraint}` does not hold")


def read_specification(path: Path) -> Specification:
    value = read_json(path)
    if isinstance(value, dict) and "sources" in value:
        raise BrokenContext(f"{path} is a solution. Name its definition as the target.")
    specification = validated(Specification, value, path)
    try:
        _check_names(specification)
        _check_expressions(specification)
        _check_reference(specification)
        specification.sizes_at({})
    except ValueError as error:
        raise BrokenContext(f"{path}: {error}") from None
    return specification


def _check_names(specification: Specification) -> None:
    axes, inputs = specification.axes, specification.inputs
    for field, names in (("axes", axes), ("inputs", inputs)):
        for name in names:
            if not name.isidentifier() or keyword.iskeyword(name):
                raise ValueError(f"{field}: {name!r} is no Python name. Rename it.")
    for field, operands in (("inputs", inputs), ("outputs", specification.outputs)):
        for name, operand in operands.items():
            for axis in operand.shape or ():
                if axis not in axes and not axis.isdecimal():
                    hint = suggestion(axis, axes) or " Add it to axes."
                    raise ValueError(f"{field}.{name}.shape: {axis!r} is no axis.{hint}")
    if all(operand.shape is None for operand in inputs.values()):
        raise ValueError("inputs: all are scalars, so nothing names a device. Add a tensor.")


def _check_expressions(specification: Specification) -> None:
    def check(field: str, expression: str, known: set[str]) -> None:
        try:
            unknown = names_in(expression) - known
        except SyntaxError:
            raise ValueError(f"{field}: {expression!r} is no Python expression. Fix it.") from None
        for name in sorted(unknown):
            hint = suggestion(name, known) or " Declare it, and above any axis that uses it."
            raise ValueError(f"{field}: {expression!r} uses {name!r}, which is unknown.{hint}")

    known = {name for name, axis in specification.axes.items() if not axis.expression}
    for name, axis in specification.axes.items():
        if axis.expression:
            check(f"axes.{name}.expression", axis.expression, known)
            known.add(name)
    for number, constraint in enumerate(specification.constraints):
        check(f"constraints.{number}", constraint, known | specification.inputs.keys())


def _check_reference(specification: Specification) -> None:
    try:
        statements = ast.parse(specification.reference).body
    except SyntaxError as error:
        raise ValueError(f"reference, line {error.lineno}: {error.msg}. Fix that line.") from None
    functions = {each.name for each in statements if isinstance(each, ast.FunctionDef)}
    for name in filter(None, ("run", specification.custom_inputs_entrypoint)):
        if name not in functions:
            raise ValueError(f"reference: it defines no {name}(). Add it, with a def at the top.")


def names_in(expression: str) -> set[str]:
    tree = ast.parse(expression.strip(), mode="eval")
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - own - _FUNCTIONS.keys()


def _evaluated(expression: str, names: Mapping[str, Any]) -> Any:
    """A definition is trusted as a context file is: its reference runs here too."""
    return eval(expression.strip(), {"__builtins__": _FUNCTIONS, **names})
