"""The state of torch that a candidate would share with the program that it ships into."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from warpsmith.evaluators.evaluation import Failure, Verdict

_BACKENDS: Any = torch.backends  # its attributes appear only at run time
_FLAGS: dict[str, Callable[[], object]] = {
    "the precision of fp32 matrix products": lambda: _precision(_BACKENDS.cuda.matmul),
    "the precision of fp32 convolutions": lambda: _precision(_BACKENDS.cudnn.conv),
    "the precision of oneDNN's products": lambda: _precision(_BACKENDS.mkldnn.matmul),
    "fp16 reductions": lambda: _BACKENDS.cuda.matmul.allow_fp16_reduced_precision_reduction,
    "bf16 reductions": lambda: _BACKENDS.cuda.matmul.allow_bf16_reduced_precision_reduction,
    "cudnn.benchmark": lambda: _BACKENDS.cudnn.benchmark,
    "cudnn.enabled": lambda: _BACKENDS.cudnn.enabled,
    "cudnn.deterministic": lambda: _BACKENDS.cudnn.deterministic,
    "the kernels that attention may use": lambda: [
        vars(_BACKENDS.cuda)[f"{name}_sdp_enabled"]()
        for name in ("flash", "mem_efficient", "math", "cudnn")
    ],
    "the flushing of subnormal numbers": lambda: sys.float_info.min / len(_FLAGS) == 0,
    "mkldnn.enabled": lambda: _BACKENDS.mkldnn.enabled,
    "the choice of deterministic algorithms": torch.are_deterministic_algorithms_enabled,
    "the default dtype": torch.get_default_dtype,
    "the number of threads": torch.get_num_threads,
    "autocast": torch._C._is_any_autocast_enabled,
    "gradient mode": torch.is_grad_enabled,
    "the default device, or another function mode": torch._C._len_torch_function_stack,
    "the dispatch modes": torch._C._len_torch_dispatch_stack,
}
_NAMESPACES = {
    "torch": torch,
    "torch.Tensor": torch.Tensor,
    "torch.nn.functional": torch.nn.functional,
    "torch.cuda": torch.cuda,
    "torch.linalg": torch.linalg,
    "torch.special": torch.special,
    **{f"torch.nn.{name}": kind for name, kind in vars(torch.nn).items() if isinstance(kind, type)},
}


class Settings:
    """Remembers that state as it is now."""

    def __init__(self) -> None:
        self._flags = {name: read() for name, read in _FLAGS.items()}
        self._functions = [
            (prefix, space, {n: f for n, f in vars(space).items() if callable(f)})
            for prefix, space in _NAMESPACES.items()
        ]
        self._names = {prefix: set(vars(space)) for prefix, space in _NAMESPACES.items()}

    def check(self) -> None:
        changed = [name for name, read in _FLAGS.items() if read() != self._flags[name]]
        for prefix, space, before in self._functions:
            now = vars(space)
            changed += [f"{prefix}.{n}" for n, f in before.items() if _is_foreign(now.get(n), f)]
            # A class inherits most of its methods, so replacing one adds a name.
            bases = space.__mro__[1:] if isinstance(space, type) else ()
            for name in now.keys() - self._names[prefix]:
                if any(callable(vars(base).get(name)) for base in bases) and _is_foreign(
                    now[name], None
                ):
                    changed.append(f"{prefix}.{name}")
        if changed:
            raise Failure(
                Verdict.REJECTED,
                f"it changed {changed[0]}, and would do so for the whole program that it ships "
                "into. Put that back before run() returns",
            )


def _precision(backend: Any) -> str:
    """It starts as "none", and restoring `allow_tf32` leaves "ieee", which means the same."""
    return "ieee" if backend.fp32_precision == "none" else str(backend.fp32_precision)


def _is_foreign(now: object, before: object) -> bool:
    """torch.compile wraps a few of torch's functions itself, when it is first used."""
    code = getattr(now, "__code__", None)
    return now is not before and not (code and "/torch/_dynamo/" in code.co_filename)
