"""Chooses each row's token on the device. The host reads it a step later, and waits for nothing."""

from collections.abc import Iterator
from collections.abc import Sequence as Several
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from warpsmith.serving.engine.batch import uploaded
from warpsmith.serving.engine.ops import Op
from warpsmith.serving.engine.scheduler import Sequence
from warpsmith.serving.messages import MOST_LOGPROBS, Token

GREEDY = 1e-5  # a lower temperature would overflow fp32
LEAST_VERIFIED_P = 0.01  # as the context of top_p declares
LEAST_P = 1e-9  # which keeps the likeliest token
BLOCK = 512  # a running sum over a whole vocabulary takes longer than two over its square root
LOWEST_LOGPROB = -9999.0  # JSON has no infinity


@dataclass(frozen=True)
class Samples:
    """On their way to the host."""

    sequences: Several[Sequence]
    copies: list[torch.Tensor]
    copied: torch.cuda.Event | None

    def read(self) -> Iterator[tuple[Sequence, Token]]:
        if self.copied:
            self.copied.synchronize()
        ids, *details = (each.tolist() for each in self.copies)
        for row, sequence in enumerate(self.sequences):
            if (count := sequence.generation.logprobs) is None:
                yield sequence, Token(ids[row])
            else:
                logprob, values, likeliest = (each[row] for each in details)
                pairs = tuple(zip(likeliest[:count], values, strict=False))
                yield sequence, Token(ids[row], None, logprob, pairs)


def sample(
    logits: torch.Tensor, sequences: Several[Sequence], top_p: Op, plain_top_p: Op
) -> tuple[torch.Tensor, Samples]:
    """The rows after the sequences' are padding."""
    tokens = logits.argmax(-1)
    generations = [each.generation for each in sequences]
    if any(each.temperature >= GREEDY for each in generations):
        settings = np.zeros((4, len(logits)), np.float64)
        settings[1] = 1
        settings[:, : len(sequences)] = np.array(list(map(_settings, sequences))).T
        temperature, p, *chances = uploaded(settings, logits.device)
        scaled = (logits / temperature.float().clamp(min=GREEDY)[:, None]).contiguous()
        narrow = top_p if settings[1].min() >= LEAST_VERIFIED_P else plain_top_p
        probs = narrow(scaled, p.float()) if settings[1].min() < 1 else scaled.softmax(-1)
        tokens = torch.where(temperature < GREEDY, tokens, draw(probs, *chances))
    results = [tokens]
    if any(each.logprobs is not None for each in generations):
        logprobs = logits.float().log_softmax(-1).nan_to_num(LOWEST_LOGPROB, 0, LOWEST_LOGPROB)
        results.append(logprobs.gather(1, tokens[:, None])[:, 0])
        results += logprobs.topk(min(MOST_LOGPROBS, logits.shape[1]))
    copies = [each.to("cpu", non_blocking=True) for each in results]
    copied = torch.cuda.current_stream().record_event() if logits.is_cuda else None
    return tokens, Samples(sequences, copies, copied)


def _settings(sequence: Sequence) -> tuple[float, ...]:
    """Its chances come from its own generator, so a seed means the same in any batch."""
    generation = sequence.generation
    if generation.temperature < GREEDY:
        return 0, 1, 0, 0
    chances = sequence.chance.random(), sequence.chance.random()
    return generation.temperature, max(LEAST_P, generation.top_p), *chances


def draw(probs: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """A block of tokens by the first chance, and one of its tokens by the second."""
    blocks = F.pad(probs, (0, -probs.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))
    block = _pick(blocks.sum(-1), first)
    inside = blocks.gather(1, block[:, None, None].expand(-1, 1, BLOCK))[:, 0]
    return block * BLOCK + _pick(inside, second)


def _pick(weights: torch.Tensor, chance: torch.Tensor) -> torch.Tensor:
    ends = weights.double().cumsum(-1)
    return ((ends > chance[:, None] * ends[:, -1:]) & (weights > 0)).byte().argmax(-1)
