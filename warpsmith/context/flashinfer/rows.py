"""The lines of a definition's workload file, and those of them that become workloads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt

from warpsmith.context.axes import Sizes
from warpsmith.context.context import label
from warpsmith.context.definition import Number
from warpsmith.context.flashinfer.json_file import Record, composed, read_json_lines, validated
from warpsmith.context.flashinfer.specification import Specification
from warpsmith.errors import BrokenContext, UnreadableFile, suggestion


def _number(value: object) -> object:
    if not (isinstance(value, int | float) and math.isfinite(value)):
        raise ValueError(f"{value!r} is no finite number. Write one, without quotes.")
    return value


class Source(Record, frozen=True):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: Annotated[Number | None, BeforeValidator(_number)] = None
    path: str = ""
    tensor_key: str = ""


class Tolerance(Record, frozen=True):
    max_rtol: NonNegativeFloat | None = None
    max_atol: Any = None
    """It is not used, and is no misspelling of max_rtol."""


class Workload(Record, frozen=True):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, Source] = {}
    tolerance: Tolerance | None = None


@dataclass(frozen=True)
class Row:
    place: str
    sizes: Sizes
    """Of all axes."""
    sources: dict[str, Source] = field(default_factory=dict)
    tolerance: Tolerance | None = None

    @property
    def scalars(self) -> dict[str, Number]:
        return {name: x.value for name, x in self.sources.items() if x.value is not None}

    def names(self, kind: str) -> list[str]:
        """Of the inputs that come from this kind of source."""
        return [name for name, source in self.sources.items() if source.type == kind]


def read_rows(path: Path, specification: Specification) -> list[Row]:
    rows = []
    for place, value in read_json_lines(path).items():
        if isinstance(value, dict) and "workload" in value:  # a trace
            name = str(value.get("definition", specification.name))
            if composed(name) != composed(specification.name):
                raise UnreadableFile(
                    f"{place}: this is a workload of {name}, not of {specification.name}. "
                    "Move it to that definition's file."
                )
            value = value["workload"]
        workload = validated(Workload, value, place)
        for name, source in workload.inputs.items():
            if fault := _fault_in(source, name, specification):
                raise UnreadableFile(f"{place}: inputs.{name}: {fault}")
        sizes = _all_sizes(workload.axes, specification, place)
        for name in (name for name in specification.inputs if name not in workload.inputs):
            if cure := _cure_for_omitting(name, workload, specification):
                raise UnreadableFile(
                    f"{place}: inputs.{name} is missing, and its values would be made up. {cure}, "
                    'or write {"type": "random"} if any values will do.'
                )
        sources = dict.fromkeys(specification.inputs, Source(type="random")) | workload.inputs
        rows.append(Row(place, sizes, sources, workload.tolerance))
    return rows


def rows_at(given: Sizes, rows: Sequence[Row], specification: Specification) -> list[Row]:
    """For a --workload: the first workload that has these sizes, or else a new one."""
    place = f"--workload {label(given).replace(' ', ',')}"
    if listed := next((row for row in rows if given.items() <= row.sizes.items()), None):
        return [row for row in rows if row.sizes == listed.sizes]
    if not rows:
        return [Row(place, _all_sizes(given, specification, place))]
    usual = {axis: rows[0].sizes[axis] for axis in specification.variables}
    sizes = _all_sizes({**usual, **given}, specification, place)
    for name in rows[0].names("safetensors"):
        raise BrokenContext(
            f"{place}: {name} comes from a file, and the workload file has none for these sizes. "
            f"Name those of one of its lines, such as {label(usual).replace(' ', ',')}."
        )
    return [replace(rows[0], place=place, sizes=sizes)]


def grouped(rows: Sequence[Row], specification: Specification) -> list[list[Row]]:
    """Rows whose inputs have the same shapes are one workload. The smallest comes first."""
    groups: dict[Any, list[Row]] = {}
    shown = specification.shown
    for row in rows:
        group = groups.setdefault(tuple(row.sizes[axis] for axis in shown), [])
        if group and group[0].sizes != row.sizes:
            axis = next(axis for axis, size in row.sizes.items() if group[0].sizes[axis] != size)
            raise BrokenContext(
                f"{row.place}: this differs from {group[0].place} in {axis}, which the shapes of "
                "the inputs do not show. Choose one of them with --workload."
            )
        if not any(row is each for each in group):
            group.append(row)

    def elements(group: list[Row]) -> int:
        return sum(math.prod(x.shape_at(group[0].sizes)) for x in specification.inputs.values())

    return sorted(groups.values(), key=elements)


def spread(groups: Sequence[list[Row]], most: int) -> list[tuple[list[Row], int]]:
    """Evenly from the first to the last, each with the number of rows that are nearest to it."""
    last, count = len(groups) - 1, min(most, len(groups))
    weights = {round(last * n / max(1, count - 1)): 0 for n in range(count)}
    for position, group in enumerate(groups):
        weights[min(weights, key=lambda kept: abs(kept - position))] += len(group)
    return [(groups[kept], weight) for kept, weight in weights.items()]


def _all_sizes(given: Sizes, specification: Specification, place: str) -> Sizes:
    variables = specification.variables
    for axis in given:
        if axis not in specification.axes:
            hint = suggestion(axis, variables) or f" Its variable axes are {variables}."
            raise BrokenContext(f"{place}: the definition has no axis {axis!r}.{hint}")
    if missing := [axis for axis in variables if axis not in given]:
        raise BrokenContext(f"{place}: the size of {' and '.join(missing)} is missing. Add it.")
    try:
        sizes = specification.sizes_at({axis: given[axis] for axis in variables})
    except ValueError as error:
        raise BrokenContext(f"{place}: {error}. Choose other sizes.") from None
    for axis, size in given.items():
        if sizes[axis] != size:
            raise BrokenContext(
                f"{place}: {axis} is {size} here, but {sizes[axis]} by the definition. "
                "Leave it out."
            )
    return sizes


def _cure_for_omitting(name: str, workload: Workload, specification: Specification) -> str | None:
    """Both formats draw an omitted input at random, which only suits a tensor of plain data."""
    operand = specification.inputs[name]
    is_special = operand.shape is None or operand.may_index
    if specification.custom_inputs_entrypoint and (is_special or not workload.inputs):
        return 'Write {"type": "custom"}'
    if operand.shape is None:
        return 'Write {"type": "scalar", "value": NUMBER}'
    return "Record these indices in a safetensors file" if operand.may_index else None


def _fault_in(source: Source, name: str, specification: Specification) -> str | None:
    if (operand := specification.inputs.get(name)) is None:
        inputs = list(specification.inputs)
        hint = suggestion(name, inputs) or f" Its inputs are {inputs}."
        return f"the definition has no such input.{hint}"
    if source.type == "custom" and not specification.custom_inputs_entrypoint:
        return 'it is custom, but the definition has no "custom_inputs_entrypoint". Add one.'
    if source.type == "safetensors" and not (source.path and source.tensor_key):
        return 'a safetensors input needs "path" and "tensor_key". Add them.'
    if (source.type == "scalar") != (source.value is not None):
        return 'a scalar, and nothing else, has a "value". Correct its type or its value.'
    if source.type == ("safetensors" if operand.shape is None else "scalar"):
        kind = "a scalar" if operand.shape is None else "a tensor"
        return f"the definition declares {kind}. Give it another type than {source.type}."
    if source.value is not None and source.value % 1 and not operand.dtype.is_floating_point:
        return f"{source.value} does not fit {operand.dtype}. Write a whole number."
    return None
