"""Checks what a candidate returned, before its bytes go to the judge."""

import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from warpsmith.evaluators.evaluation import Failure, Verdict

HELD_OUTPUTS, HELD_BYTES = 8, 8 << 20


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
    return _overlap(_storages(some), _storages(others))


def _storages(tensors: Sequence[torch.Tensor]) -> list[torch.UntypedStorage]:
    return [x.untyped_storage() for x in tensors if x.numel()]


def _overlap(some: Sequence[torch.UntypedStorage], others: Sequence[torch.UntypedStorage]) -> bool:
    return any(
        a.data_ptr() < b.data_ptr() + b.nbytes() and b.data_ptr() < a.data_ptr() + a.nbytes()
        for a in some
        for b in others
    )


class EarlierOutputs:
    """No honest output overlaps an earlier one that is still alive.

    Small ones are held as a caller would hold them. Large ones live if the candidate keeps them.
    """

    def __init__(self) -> None:
        self._alive: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._held: deque[torch.UntypedStorage] = deque(maxlen=HELD_OUTPUTS)

    def add(self, outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
        if shares_memory(outputs, inputs):
            raise Failure(
                Verdict.INCORRECT,
                "it returns an input's memory, where the reference returns its own",
            )
        self.watch(outputs)
        self._held.extend(each for each in _storages(outputs) if each.nbytes() <= HELD_BYTES)

    def watch(self, outputs: Sequence[torch.Tensor]) -> None:
        """Without holding them, which would give a timed call cold pages."""
        if _overlap(_storages(outputs), list(self._alive)):
            raise Failure(
                Verdict.INCORRECT,
                "it returns memory that an earlier call returned, and so overwrites that result",
            )
        self._alive.update(_storages(outputs))
