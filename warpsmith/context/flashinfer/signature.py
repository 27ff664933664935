"""How a definition's function is called: which scalars are fixed, and what it returns."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

from warpsmith.context.definition import Definition, Format, Number, Output
from warpsmith.context.flashinfer.rows import Row
from warpsmith.context.flashinfer.specification import Operand, Specification
from warpsmith.context.tensor import dtype_name


def signature_of(
    specification: Specification, format: Format, rows: Sequence[Row], run: Callable[..., Any]
) -> Definition:
    """Raises ValueError, with the cure."""
    signature = inspect.signature(run)
    try:
        signature.bind(*specification.inputs)
    except TypeError:
        raise ValueError(
            f"reference: it takes {signature}, but inputs has {', '.join(specification.inputs)}. "
            "Declare one input for each parameter."
        ) from None
    scalars, varying = {}, {}
    order = reference_order(specification, run)
    for name, operand in specification.inputs.items():
        if operand.shape is not None:
            continue
        if not rows[0].sources:
            scalars[name] = _default(signature, order.index(name), name)
        elif spellings := _one_value(name, operand, rows):
            scalars[name] = spellings
        else:
            varying[name] = dtype_name(operand.dtype)
    return Definition(
        name=specification.name,
        format=format,
        parameters=tuple(specification.inputs),
        scalars=scalars,
        varying=varying,
        outputs=tuple(
            Output(
                name=name,
                shape=tuple(_size(axis, specification, rows) for axis in operand.shape or ()),
                dtype=dtype_name(operand.dtype),
            )
            for name, operand in specification.outputs.items()
        ),
    )


def reference_order(specification: Specification, run: Callable[..., Any]) -> list[str]:
    """Some published definitions list their inputs in another order than their reference."""
    names = list(inspect.signature(run).parameters)[: len(specification.inputs)]
    return names if {*names} == {*specification.inputs} else list(specification.inputs)


def _default(signature: inspect.Signature, position: int, name: str) -> tuple[Number, ...]:
    for parameter in list(signature.parameters.values())[position : position + 1]:
        if isinstance(parameter.default, int | float):
            return (parameter.default,)
    raise ValueError(f"inputs.{name}: only a workload file can give this scalar its value.")


def _one_value(name: str, operand: Operand, rows: Sequence[Row]) -> tuple[Number, ...]:
    """Traces write one scale with and without its rounding to fp32."""
    if any(name not in row.scalars for row in rows):
        return ()
    values = [row.scalars[name] for row in rows]
    rounded = set(values)
    if operand.dtype == torch.float32:
        rounded = set(torch.tensor(values, dtype=torch.float32).tolist())
    return tuple(dict.fromkeys([*values, *rounded])) if len(rounded) == 1 else ()


def _size(axis: str, specification: Specification, rows: Sequence[Row]) -> str:
    """Of an output's axis, in terms of the inputs."""
    if axis.isdecimal() or axis in specification.constants:
        return str(specification.constants.get(axis) or int(axis))
    shown: dict[str, str] = {}
    for name, operand in specification.inputs.items():
        for dimension, each in enumerate(operand.shape or ()):
            shown.setdefault(each, f"{name}.shape[{dimension}]")
    if axis in shown:
        return shown[axis]
    # The context fixes all sizes then, so a table has them all.
    axes = specification.shown
    table = {tuple(row.sizes[each] for each in axes): row.sizes[axis] for row in rows}
    return f"{table}[({''.join(f'{shown[each]},' for each in axes)})]"
