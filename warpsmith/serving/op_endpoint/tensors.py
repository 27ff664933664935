"""Reads a request's tensors and checks their forms, and writes those of a reply."""

from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch.utils._pytree import tree_leaves

from warpsmith.context.axes import Sizes, scaling, size_of
from warpsmith.context.context import Context, label
from warpsmith.context.tensor import Tensor, dtype_name
from warpsmith.context.text import summary
from warpsmith.errors import suggestion
from warpsmith.serving.access import Refusal

LONGEST_NAME = 100  # of a client's, where an error quotes it


def read_inputs(body: bytes, context: Context) -> tuple[dict[str, torch.Tensor], Sizes]:
    """In the order of the reference's parameters, with the size of each axis."""
    try:
        given = safetensors.torch.load(body)
    except Exception as error:  # the library's own, or torch's for a dtype or a shape
        raise Refusal(
            f"The body cannot be read as safetensors ({summary(error)[:300]}). "
            "Send the bytes of safetensors.torch.save({name: tensor, ...})."
        ) from error
    wanted = f"Send {', '.join(context.inputs)}."
    for name in sorted(given.keys() - context.inputs.keys()):
        name = name[:LONGEST_NAME]
        hint = suggestion(name, context.inputs)
        raise Refusal(f"There is no input named {name!r}.{hint} {wanted}", param=name)
    for name, tensor in context.inputs.items():
        if name not in given:
            raise Refusal(f"The input {name} is missing. {wanted}", param=name)
        _check_form(name, given[name], tensor)
    inputs = {name: given[name] for name in context.inputs}
    return inputs, _sizes(inputs, context)


def _check_form(name: str, x: torch.Tensor, declared: Tensor) -> None:
    if x.dtype != declared.dtype:
        has, wanted = dtype_name(x.dtype), dtype_name(declared.dtype)
        raise Refusal(f"{name} is {has}. Convert it to {wanted}.", param=name)
    if x.ndim != len(declared.axes):
        axes = ", ".join(map(str, declared.axes))
        raise Refusal(
            f"{name} has the shape {list(x.shape[:16])}. Reshape it to [{axes}].", param=name
        )
    if not x.numel():  # its other axes could be of any size, at no cost to the sender
        raise Refusal(
            f"{name} is empty, with the shape {list(x.shape)}. Give each axis a size of 1 or more.",
            param=name,
        )


def _sizes(inputs: Mapping[str, torch.Tensor], context: Context) -> Sizes:
    places = [
        (name, position, axis, inputs[name].shape[position])
        for name, tensor in context.inputs.items()
        for position, axis in enumerate(tensor.axes)
    ]
    sizes: dict[str, int] = {}
    setters: dict[str, str] = {}
    for name, _, axis, size in places:
        if isinstance(axis, str) and axis in context.axes and axis not in sizes:
            sizes[axis], setters[axis] = size, name
    for name, position, axis, size in places:
        because = ""
        if isinstance(axis, str):
            base = scaling(axis)[0]
            because = f", since it is {axis} and {setters[base]} has {label({base: sizes[base]})}"
        try:
            wanted = size_of(axis, sizes)
        except ValueError as error:
            raise Refusal(f"In {name}, {error}. Choose another size.", param=name) from None
        if size != wanted:
            raise Refusal(
                f"Axis {position} of {name} has the size {size}. It must be {wanted}{because}.",
                param=name,
            )
    return sizes


def reply_tensors(result: Any, changed: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """No parameter has a dot in its name, so an output cannot hide one."""
    leaves = enumerate(tree_leaves(result))
    outputs = {f"output.{n}": torch.as_tensor(y) for n, y in leaves if y is not None}
    # Copies, because the format takes neither gaps nor tensors that share their memory.
    return {
        name: torch.empty(y.shape, dtype=y.dtype, device="cpu").copy_(y)
        for name, y in {**outputs, **changed}.items()
    }
