"""Causal attention over whole prompts, with grouped queries."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Harness, Tensor


def prefill_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def group_by_group(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """In fp64 PyTorch keeps all scores at once, which would fill the device."""
    groups = zip(q.split(q.shape[1] // k.shape[1], 1), k.split(1, 1), v.split(1, 1), strict=True)
    return torch.cat([prefill_attention(*group) for group in groups], 1)


def heads(axis: str) -> Tensor:
    return Tensor(
        "batch",
        axis,
        "length",
        "head",
        dtype=torch.bfloat16,
        layouts=("contiguous", "sliced", "split_heads"),
    )


LLAMA = {"heads": 32, "kv_heads": 8, "head": 128}

context = Context(
    prefill_attention,
    inputs={"q": heads("heads"), "k": heads("kv_heads"), "v": heads("kv_heads")},
    workloads=[{"batch": 1, "length": 1024, **LLAMA}, {"batch": 4, "length": 4096, **LLAMA}],
    cpu_workloads=[{"batch": 1, "length": 128, "heads": 4, "kv_heads": 2, "head": 64}],
    fixed=tuple(LLAMA),
    constraints=Constraints(cuda_graph=True),
    harness=Harness(truth=group_by_group),
)
