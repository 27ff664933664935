"""A context as the command line changes it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from warpsmith.context.axes import Sizes
from warpsmith.context.context import Context, Workload
from warpsmith.context.tensor import full_name, plain_axis
from warpsmith.errors import BadInput
from warpsmith.value import Value

_DTYPES = ("float32", "float16", "bfloat16")
_SIZE = re.compile(r"\s*([^=\s][^=]*?)\s*=\s*(\d{1,12})\s*", re.ASCII)


class Variant(Value, frozen=True):
    dtype: str | None = None
    """For the inputs that have the dtype of the first floating-point one."""
    workloads: tuple[tuple[tuple[str, int], ...], ...] = ()
    """An axis that one leaves out has its size in the context's first workload."""
    batch_invariant: str | None = None

    @classmethod
    def parse(
        cls,
        dtype: str | None = None,
        workloads: Sequence[str] | None = None,
        batch_invariant: str | None = None,
    ) -> "Variant":
        return cls(
            dtype=None if dtype is None else activation_dtype(dtype),
            workloads=tuple(map(_sizes, workloads or ())),
            batch_invariant=batch_invariant,
        )

    def apply(self, context: Context) -> Context:
        import torch

        inputs, constraints = context.inputs, context.constraints
        if self.dtype:
            old = next((x.dtype for x in inputs.values() if x.dtype.is_floating_point), None)
            new = vars(torch)[self.dtype]
            inputs = {name: x.to(new) if x.dtype == old else x for name, x in inputs.items()}
        if self.batch_invariant is not None:
            constraints = replace(constraints, batch_invariant=self.batch_invariant)
        on_gpu, on_cpu = map(self._in_place_of, (context.workloads, context.cpu_workloads))
        return context.changed(inputs, on_gpu, on_cpu, constraints)

    def _in_place_of(self, usual: Sequence[Workload]) -> Sequence[Sizes | Workload]:
        """Two that differ on a GPU may be the same once a CPU's sizes fill them."""
        filled = [{**usual[0].sizes, **dict(sizes)} for sizes in self.workloads]
        return [sizes for n, sizes in enumerate(filled) if sizes not in filled[:n]] or usual


def activation_dtype(text: str) -> str:
    if (name := full_name(text)) in _DTYPES:
        return name
    raise BadInput(f"--dtype must be one of fp32, fp16, bf16, not {text!r}.")


def _sizes(text: str) -> tuple[tuple[str, int], ...]:
    matches = [_SIZE.fullmatch(part) for part in text.split(",")]
    sizes = tuple((plain_axis(match[1]), int(match[2])) for match in matches if match)
    if len(dict(sizes)) < len(matches):
        raise BadInput(
            f"--workload names each axis once with its size, as in tokens=8,hidden=4096, "
            f"unlike {text!r}. `warpsmith ops` lists the axes."
        )
    return sizes
