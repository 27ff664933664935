"""Checks what a candidate returned, before its bytes go to the judge."""

from collections.abc import Sequence
from typing import Any

import torch

from warpsmith.evaluators.evaluation import Failure, Verdict

HELD_BYTES = 64 << 20


def checked_form(result: Any, container: str, slots: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    if container == "NoneType":  # the reference only writes to its inputs
        return []
    if type(result).__name__ != container or len(outputs) != len(slots):
        wanted = container if container == "Tensor" else f"{container} of {len(slots)} tensors"
        got = type(result).__name__
        got += f" of {len(outputs)}" if isinstance(result, tuple | list) else ""
        raise Failure(Verdict.INCORRECT, f"run() must return a {wanted}, not a {got}")
    for output, slot in zip(outputs, slots, strict=True):
        if type(output) is not torch.Tensor:
            raise Failure(
                Verdict.INCORRECT, f"an output is a {type(output).__name__}, not a plain tensor"
            )
        if _form(output) != _form(slot):
            raise Failure(
                Verdict.INCORRECT, f"an output is {_form(output)}, and must be {_form(slot)}"
            )
    return outputs


def _form(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)} on {tensor.device.type}"


def shares_memory(some: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> bool:
    def spans(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
        storages = [x.untyped_storage() for x in tensors if x.numel()]
        return [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]

    return any(a < d and c < b for a, b in spans(some) for c, d in spans(others))


class HeldOutputs:
    """Keeps earlier outputs alive as a caller would, so that no honest later one can overlap."""

    def __init__(self) -> None:
        self._held: list[torch.Tensor] = []

    def add(self, outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
        if shares_memory(outputs, inputs):
            raise Failure(
                Verdict.INCORRECT,
                "it returns an input's memory, where the reference returns its own",
            )
        if shares_memory(outputs, self._held):
            raise Failure(
                Verdict.INCORRECT,
                "it returns memory that an earlier call returned, and so overwrites that result",
            )
        while self._held and sum(x.nbytes for x in self._held) > HELD_BYTES:
            self._held.pop(0)
        self._held += outputs

    def clear(self) -> None:
        self._held = []
