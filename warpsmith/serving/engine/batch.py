"""The inputs of one step, packed into one array so that they reach the GPU in one copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from warpsmith.serving.engine.shapes import PAGE, Shape


class Inputs(NamedTuple):
    table: torch.Tensor
    """It comes first, since a release serves only what is aligned."""
    tokens: torch.Tensor
    positions: torch.Tensor
    places: torch.Tensor
    """In the cache, counted in tokens."""
    last: torch.Tensor
    """The row of a prompt whose logits are wanted."""


@dataclass(frozen=True)
class Batch:
    shape: Shape
    packed: np.ndarray

    @classmethod
    def of(
        cls,
        shape: Shape,
        tokens: Sequence[int],
        positions: Sequence[int],
        tables: np.ndarray,
        spare_page: int,
    ) -> "Batch":
        """`tables` has a row of pages for each sequence. Padding uses only the spare page."""
        batch = cls.of_padding(shape, spare_page)
        table, *rest, last = _parts(shape, batch.packed)
        at, shown = np.asarray(positions), tables[:, : shape.slots]
        pages = tables[np.arange(len(at)) if shape.phase == "decode" else 0, at // PAGE]
        table[: len(shown), : shown.shape[1]] = shown
        for part, values in zip(rest, (tokens, at, pages * PAGE + at % PAGE), strict=True):
            part[: len(at)] = values
        last[0] = len(at) - 1
        return batch

    @classmethod
    def of_padding(cls, shape: Shape, spare_page: int) -> "Batch":
        packed = np.zeros(_sequences(shape) * shape.slots + 3 * shape.rows + 1, np.int64)
        table, _, _, places, _ = _parts(shape, packed)
        table[:], places[:] = spare_page, spare_page * PAGE
        return cls(shape, packed)


def unpacked(shape: Shape, packed: torch.Tensor) -> Inputs:
    return Inputs(*_parts(shape, packed))


def uploaded(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Without waiting for the step that is under way."""
    if device.type == "cuda":
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    return torch.tensor(array)


def _sequences(shape: Shape) -> int:
    return shape.rows if shape.phase == "decode" else 1


def _parts(shape: Shape, packed: Any) -> list[Any]:
    """Views of an array or of a tensor."""
    end, rows = _sequences(shape) * shape.slots, shape.rows
    table = packed[:end].reshape(_sequences(shape), shape.slots)
    return [table, *(packed[end + n * rows : end + (n + 1) * rows] for n in range(4))]
