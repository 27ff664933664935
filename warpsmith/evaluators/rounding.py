"""A whole number that was rounded from floats may fall on either side of a close boundary."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

# An element within a few roundings of a boundary crosses it in about half of these draws.
DRAWS, ROUNDINGS = 12, 32


@dataclass(frozen=True)
class Neighbours:
    reference: torch.Tensor
    low: torch.Tensor
    high: torch.Tensor

    @classmethod
    def of(cls, reference: torch.Tensor, others: Iterable[torch.Tensor]) -> "Neighbours":
        """`others` are the truth, and truths for inputs that were nudged."""
        low = high = reference
        for other in others:
            low, high = low.minimum(other), high.maximum(other)
        return cls(reference, low, high)

    def forgiven(self, output: torch.Tensor) -> torch.Tensor:
        """The output, with the reference's value wherever it has an honest neighbour of that."""
        is_near = (output == self.reference + 1) | (output == self.reference - 1)
        return output.where(
            ~(is_near & (self.low <= output) & (output <= self.high)), self.reference
        )
