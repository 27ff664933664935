"""A whole number or a bool that comes from floats may fall on either side of a close boundary."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

# Each draw is tried both ways, so only a short nudge misses a boundary that is a rounding away.
# One in 16 is that short, and all eight are for one such element in four billion.
DRAWS, ROUNDINGS = 8, 32


@dataclass(frozen=True)
class Neighbours:
    reference: torch.Tensor
    low: torch.Tensor
    high: torch.Tensor

    @classmethod
    def of(cls, reference: torch.Tensor, others: Iterable[torch.Tensor]) -> "Neighbours":
        """`others` are the truth, and truths for inputs that were nudged."""
        low = high = _comparable(reference)
        for other in map(_comparable, others):
            low, high = low.minimum(other), high.maximum(other)
        return cls(_comparable(reference), low, high)

    def forgiven(self, output: torch.Tensor) -> torch.Tensor:
        """The output, with the reference's value wherever it has an honest neighbour of that."""
        given = _comparable(output)
        is_honest = (self.low <= given) & (given <= self.high)
        return self.reference.where(is_honest, given).to(output.dtype)


def _comparable(x: torch.Tensor) -> torch.Tensor:
    """torch has few operations on its wider unsigned types."""
    return x if x.dtype.is_signed or x.itemsize == 1 else x.long()
