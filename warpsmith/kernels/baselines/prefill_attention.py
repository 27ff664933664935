"""Causal attention over whole prompts, with grouped queries."""

from itertools import product

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Harness, Tensor


def prefill_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def block_by_block(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, most_scores: int = 1 << 27
) -> torch.Tensor:
    """In fp64 PyTorch keeps all scores at once, which would fill the device."""
    (batch, heads, length, _), out = q.shape, torch.empty_like(q)
    group, places = heads // k.shape[1], torch.arange(length, device=q.device)
    rows = max(1, most_scores // (batch * group * length))
    for head, start in product(range(k.shape[1]), range(0, length, rows)):
        stop = start + rows
        block = slice(None), slice(head * group, (head + 1) * group), slice(start, stop)
        keys, values = (x[:, head, None, :stop] for x in (k, v))
        visible = places[:stop] <= places[start:stop, None]
        out[block] = F.scaled_dot_product_attention(
            q[block], keys, values, visible, enable_gqa=True
        )
    return out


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
    harness=Harness(truth=block_by_block),
)
