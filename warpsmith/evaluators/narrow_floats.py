"""Makes Triton's interpreter treat bf16 and fp8 as a GPU does.

NumPy has neither, so the interpreter keeps their bits in integers. It would do arithmetic on those
integers, and it rounds otherwise than to the nearest even value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, ScanOps, TensorHandle

QUIET_NAN = 0x7FC0
_FP8 = {tl.float8e4nv: torch.float8_e4m3fn, tl.float8e5: torch.float8_e5m2}
_KNOWN = (tl.float32, tl.float16, tl.bfloat16, *_FP8)


def mend_narrow_floats() -> None:
    def convert(data: Any, source: Any, target: Any, rounding: Any) -> Any:
        truncates = rounding is not None and rounding.name == "RTZ"
        if truncates or source not in _KNOWN or target not in _KNOWN:
            return convert_as_usual(data, source, target, rounding)
        return _stored(_values(data, source), target)

    def cast(builder: Any, handle: Any, target: Any) -> Any:
        if target.scalar == tl.bfloat16 and handle.dtype.scalar != tl.float32:
            handle = cast_as_usual(builder, handle, tl.float32)
        return cast_as_usual(builder, handle, target)

    def add_up(reduction: Any, x: Any) -> Any:
        """A GPU rounds each partial sum."""
        if x.dtype != tl.bfloat16:
            return add_as_usual(reduction, x)
        bits, axis = x.handle.data, reduction.axis
        shape = bits.sum(axis, keepdims=reduction.keep_dims).shape
        bits = bits.reshape(-1) if axis is None else np.moveaxis(bits, axis, 0)
        while len(bits) > 1:
            bits = _stored(np.add(*np.split(_values(bits, x.dtype), 2)), x.dtype)
        return reduction.to_tensor(bits.reshape(shape), x.dtype)

    def load_tile(builder: Any, descriptor: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
        with np.errstate(invalid="ignore"):  # it puts NaN into an integer
            tile = load_as_usual(builder, descriptor, indices, *args, **kwargs)
        if _is_bf16(tile) and descriptor.padding.name == "PAD_NAN":
            _, inside = descriptor.materialize_pointers(indices)  # an array, or a handle of one
            tile.data[~np.asarray(inside.data)] = QUIET_NAN
        return tile

    load_as_usual = InterpreterBuilder.create_descriptor_load
    InterpreterBuilder.create_descriptor_load = load_tile
    convert_as_usual, interpreter._convert_float = interpreter._convert_float, convert
    cast_as_usual, InterpreterBuilder.cast_impl = InterpreterBuilder.cast_impl, cast
    add_as_usual, ReduceOps.sum = ReduceOps.sum, add_up
    InterpreterBuilder.get_bf16 = lambda _, value: _narrowed(np.array([value], np.float32))
    for name in ("unary_op", "binary_op", "ternary_op", "create_fma", "create_dot"):
        method = _in_fp32(vars(InterpreterBuilder)[name], rounds=name != "create_dot")
        setattr(InterpreterBuilder, name, method)
    for owner, name in ((ReduceOps, "min_max"), (ScanOps, "cumsum"), (ScanOps, "cumprod")):
        setattr(owner, name, _along_an_axis_in_fp32(vars(owner)[name]))


def _in_fp32(method: Callable[..., Any], rounds: bool) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        if not any(map(_is_bf16, arguments)):
            return method(*arguments)
        result = method(*(_widened(each) if _is_bf16(each) else each for each in arguments))
        return _narrowed(result.data) if rounds and result.data.dtype != bool else result

    return call


def _along_an_axis_in_fp32(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(operation: Any, x: Any, **named: Any) -> Any:
        def narrow(y: Any) -> Any:
            return _as(_narrowed(y.handle.data), y) if y.dtype == tl.float32 else y  # or an index

        if x.dtype != tl.bfloat16:
            return method(operation, x, **named)
        result = method(operation, _as(_widened(x.handle), x), **named)
        return narrow(result) if isinstance(result, tl.tensor) else [*map(narrow, result)]

    return call


def _as(handle: Any, like: Any) -> Any:
    is_block = like.type.is_block()
    return tl.tensor(handle, like.type.with_element_ty(handle.dtype) if is_block else handle.dtype)


def _is_bf16(argument: object) -> bool:
    return isinstance(argument, TensorHandle) and argument.dtype.scalar == tl.bfloat16


def _widened(handle: Any) -> Any:
    return TensorHandle(_values(handle.data, tl.bfloat16), tl.float32)


def _narrowed(values: NDArray[np.float32]) -> Any:
    return TensorHandle(_stored(values, tl.bfloat16), tl.bfloat16)


def _values(data: NDArray[Any], dtype: Any) -> NDArray[np.float32]:
    if dtype == tl.bfloat16:
        return (data.astype(np.uint32) << 16).view(np.float32)
    if dtype in _FP8:
        return torch.from_numpy(data.copy()).view(_FP8[dtype]).float().numpy()
    return data.astype(np.float32)


def _stored(values: NDArray[np.float32], dtype: Any) -> NDArray[Any]:
    if dtype == tl.bfloat16:
        bits = values.view(np.uint32)
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # a tie goes to the even one
        return np.where(np.isnan(values), QUIET_NAN, nearest).astype(np.uint16)
    if dtype in _FP8:
        most = torch.finfo(_FP8[dtype]).max  # a GPU saturates
        return torch.from_numpy(values.clip(-most, most)).to(_FP8[dtype]).view(torch.uint8).numpy()
    return values.astype(interpreter._get_np_dtype(dtype))
