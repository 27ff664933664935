"""Decides what each step computes: a chunk of one prompt, or a token of every answer, in turns."""

import random
from collections import deque
from dataclasses import dataclass

import numpy as np

from warpsmith.serving.engine.batch import Batch
from warpsmith.serving.engine.shapes import PAGE, Shapes, pages_for
from warpsmith.serving.messages import Generation


class Sequence:
    def __init__(self, key: int, generation: Generation) -> None:
        self.key, self.generation = key, generation
        self.tokens = list(generation.prompt)
        self.chance = random.Random(None if generation.seed is None else str(generation.seed))
        self.pages: list[int] = []
        self.seat = -1
        self.cached = 0
        """How many of its tokens some step has taken."""
        self.unknown = 0
        """Tokens that are being sampled, and that the host has not seen yet."""
        self.is_decoding = False

    @property
    def left(self) -> int:
        return len(self.generation.prompt) + self.generation.max_tokens - len(self.tokens)


@dataclass(frozen=True)
class Step:
    batch: Batch
    answered: list[Sequence]
    """Those that get a token from it, in the order of the logits."""


class Scheduler:
    """Pages are taken as they are needed. When none is left, the newest sequence gives way."""

    def __init__(self, shapes: Shapes, pages: int, vocabulary: int) -> None:
        self.sequences: dict[int, Sequence] = {}
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self.free_pages = list(reversed(range(pages)))
        self.preemptions = 0
        self._shapes, self._spare_page, self._vocabulary = shapes, pages, vocabulary
        self._free_seats = list(range(shapes.batches[-1]))
        self._tables = np.full((shapes.batches[-1], shapes.widths[-1]), self._spare_page)
        self._was_prefill = False
        self._stale: list[int] = []

    def stale_pages(self) -> list[int]:
        """Those that must be cleared before the step that was last given."""
        stale, self._stale = self._stale, [self._spare_page] * self._was_prefill
        return stale

    def restart(self) -> None:
        """Distrusts all that is in the cache."""
        while self.running:
            self._unseat(newest := self.running[-1])
            self.waiting.appendleft(newest)
        self._stale.append(self._spare_page)

    def add(self, key: int, generation: Generation) -> None:
        self.sequences[key] = sequence = Sequence(key, generation)
        self.waiting.append(sequence)

    def remove(self, key: int) -> None:
        """A step that is under way may still write to its pages, but before any later one does."""
        if sequence := self.sequences.pop(key, None):
            if sequence.seat < 0:
                self.waiting.remove(sequence)
            else:
                self._unseat(sequence)

    def next_step(self) -> Step | None:
        self._admit()
        prompt = next((each for each in self.running if not each.is_decoding), None)
        if (not prompt or self._was_prefill) and (step := self._decode()):
            self._was_prefill = False
            return step
        self._was_prefill = True
        return self._prefill(prompt) if prompt and prompt.seat >= 0 else None

    def _admit(self) -> None:
        while self.waiting and self._free_seats and not (first := self.waiting[0]).unknown:
            # With a page to spare for each, the newcomer need not give way at once.
            if (needed := pages_for(len(first.tokens))) + len(self.running) > len(self.free_pages):
                return
            self.running.append(self.waiting.popleft())
            first.seat = self._free_seats.pop()
            for _ in range(needed):
                self._add_page(first)

    def _add_page(self, sequence: Sequence) -> None:
        self._tables[sequence.seat, len(sequence.pages)] = page = self.free_pages.pop()
        sequence.pages.append(page)
        self._stale.append(page)

    def _unseat(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self.free_pages += sequence.pages
        self._free_seats.append(sequence.seat)
        self._tables[sequence.seat] = self._spare_page
        sequence.pages, sequence.seat, sequence.cached, sequence.is_decoding = [], -1, 0, False

    def _prefill(self, sequence: Sequence) -> Step:
        past = sequence.cached
        tokens = sequence.tokens[past : past + self._shapes.chunks[-1]]
        sequence.cached += len(tokens)
        sequence.is_decoding = sequence.cached == len(sequence.tokens)
        sequence.unknown += sequence.is_decoding
        shape, positions = self._shapes.prefill(len(tokens), past), range(past, sequence.cached)
        batch = Batch.of(shape, tokens, positions, self._tables[[sequence.seat]], self._spare_page)
        return Step(batch, [sequence] * sequence.is_decoding)

    def _decode(self) -> Step | None:
        chosen = []
        for each in list(self.running):  # the oldest first, so none that was chosen gives way
            if each.is_decoding and each.left > each.unknown and self._has_room(each):
                chosen.append(each)
        if not chosen:
            return None
        seats, positions = [each.seat for each in chosen], [each.cached for each in chosen]
        for each in chosen:
            each.cached += 1
            each.unknown += 1
        shape = self._shapes.decode(len(chosen), max(positions) + 1)
        latest = [self._vocabulary + seat for seat in seats]
        tables = self._tables[seats, : shape.slots]
        return Step(Batch.of(shape, latest, positions, tables, self._spare_page), chosen)

    def _has_room(self, sequence: Sequence) -> bool:
        if sequence.cached == len(sequence.pages) * PAGE:
            if not self.free_pages:
                self._unseat(newest := self.running[-1])
                self.waiting.appendleft(newest)
                self.preemptions += 1
                if newest is sequence:
                    return False
            self._add_page(sequence)
        return True
