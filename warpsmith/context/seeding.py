from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded_on(device: torch.device, seed: int) -> Iterator[None]:
    """For a user's code that draws tensors, and names neither a device nor a generator."""
    with torch.random.fork_rng(devices=[device] * (device.type == "cuda")), device:
        torch.manual_seed(seed)
        yield
