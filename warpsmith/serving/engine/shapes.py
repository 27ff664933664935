"""The few shapes that steps are padded to, so that all of them can be compiled beforehand."""

import math
from bisect import bisect_left
from typing import Literal, NamedTuple

PAGE = 16  # tokens
LEAST_TOKENS = 16
LEAST_SLOTS = 16
HALVES_FROM = {"batch": 16, "chunk": 128}  # there, padding to a power of two would waste too much
# Queries times keys. Beyond it launches matter little, and a graph would hold on to a large mask.
MOST_SCORES = 512 * 8192


class Shape(NamedTuple):
    phase: Literal["prefill", "decode"]
    rows: int
    """Tokens of one prompt, or one token each of as many sequences."""
    slots: int
    """The width of the page table. The first chunk of a prompt needs none."""


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Shapes:
    def __init__(self, max_batch: int, chunk: int, max_context: int) -> None:
        self.batches = _ladder(1, max_batch, HALVES_FROM["batch"])
        self.chunks = _ladder(LEAST_TOKENS, min(chunk, max_context), HALVES_FROM["chunk"])
        self.widths = _ladder(LEAST_SLOTS, pages_for(max_context))
        self._has_later_chunks = chunk < max_context

    def decode(self, sequences: int, longest: int) -> Shape:
        return Shape("decode", _up(self.batches, sequences), _up(self.widths, pages_for(longest)))

    def prefill(self, tokens: int, past: int) -> Shape:
        slots = _up(self.widths, pages_for(past + tokens)) if past else 0
        return Shape("prefill", _up(self.chunks, tokens), slots)

    def distinct(self) -> list[Shape]:
        """A later chunk differs from a first only in an attention that is PyTorch's own."""
        decodes = [Shape("decode", rows, slots) for rows in self.batches for slots in self.widths]
        return [*(Shape("prefill", rows, 0) for rows in self.chunks), *decodes]

    def graphed(self) -> list[Shape]:
        later = (
            Shape("prefill", rows, slots)
            for rows in self.chunks
            for slots in self.widths
            if self._has_later_chunks and self.chunks[-1] < slots * PAGE <= MOST_SCORES // rows
        )
        return [*later, *self.distinct()]


def _ladder(least: int, most: int, halves_from: float = math.inf) -> list[int]:
    powers = [least << bits for bits in range(most.bit_length())]
    between = [size * 3 // 2 for size in powers if size >= halves_from]
    return sorted({size for size in (*powers, *between) if size < most} | {most})


def _up(ladder: list[int], size: int) -> int:
    return ladder[bisect_left(ladder, size)]
