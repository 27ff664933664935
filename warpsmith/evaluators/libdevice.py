"""Gives Triton's interpreter the usual functions of libdevice, and dependent launches."""

import math
import re
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from triton.language import core
from triton.language.extra import cuda, libdevice
from triton.runtime import interpreter

_NUMPYS = """
    abs cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmod hypot isinf isnan ldexp log log10
    log1p log2 nextafter rint signbit sin sinh sqrt tan tanh trunc
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: vars(np)[name] for name in _NUMPYS.split()},
    **{f"a{name}": vars(np)[f"arc{name}"] for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}h": vars(np)[f"arc{name}h"] for name in ("sin", "cos", "tan")},
    **dict.fromkeys(["pow", "powi"], np.power),
    **dict.fromkeys(["nearbyint", "llrint"], np.rint),
    **dict.fromkeys(["round", "llround"], lambda x: np.copysign(np.floor(abs(x) + 0.5), x)),
    **dict.fromkeys(["fdiv", "fdivide"], np.divide),
    **dict.fromkeys(["finite", "isfinite"], np.isfinite),
    **dict.fromkeys(["rsqrt", "frsqrt"], lambda x: 1 / np.sqrt(x)),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "exp10": lambda x: 10**x,
    "fadd": np.add,
    "fast_pow": lambda x, y: np.exp2(y * np.log2(x)),  # so NaN for a negative base
    "float2int": lambda x: np.nan_to_num(np.rint(x)).clip(-(2**31), 2**31 - 1),
    "fma": lambda x, y, z: x * y + z,
    "fmul": np.multiply,
    "frcp": np.reciprocal,
    "fsqrt": np.sqrt,
    "fsub": np.subtract,
    "normcdf": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
}


def mend_libdevice() -> None:
    """Must come before a kernel's imports, which may take the functions by name."""
    interpreter.InterpreterBuilder.create_extern_elementwise = _evaluate
    # Triton runs this package twice, and an import may reach either copy.
    for module in (cuda, sys.modules[cuda.__name__], cuda.gdc, cuda.libdevice):
        for name, builtin in list(vars(module).items()):
            if core.is_builtin(builtin):
                vars(module)[name] = _also_interpreted(builtin)
                if name in vars(libdevice):  # an empty stand-in, which only the compiler resolves
                    vars(libdevice)[name] = vars(module)[name]


def _also_interpreted(builtin: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(builtin)
    def call(*arguments: Any, **named: Any) -> Any:
        semantic = named.setdefault("_semantic", interpreter.interpreter_semantic)
        if semantic is interpreter.interpreter_semantic and builtin.__name__.startswith("gdc_"):
            return None  # interpreted kernels never overlap
        return builtin(*arguments, **named)

    return call


def _function_for(symbol: str) -> Callable[..., Any]:
    """A fast function without an entry of its own is taken for the exact one."""
    name = re.sub(r"^__nv_|_rn$", "", symbol)
    untyped = re.sub("[fd]$", "", name)
    for key in (name, untyped, untyped.removeprefix("fast_")):
        if key in _FUNCTIONS:
            return _FUNCTIONS[key]
    raise NotImplementedError(f"{name} of libdevice")


def _evaluate(
    _builder: Any,
    _library: str,
    _path: str,
    symbol: str,
    arguments: Sequence[Any],
    dtype: Any,
    _is_pure: bool,
) -> Any:
    function = _function_for(symbol)
    widens = function is not np.nextafter
    values = function(
        *(x.data.astype(float) if widens and x.dtype.is_floating() else x.data for x in arguments)
    )
    return interpreter.TensorHandle(values.astype(interpreter._get_np_dtype(dtype)), dtype.scalar)
