"""Turns the queries and keys by their positions. Each value pairs with the one half a head away."""

import torch

from warpsmith import Constraints, Context, Tensor, Uniform


def rope(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    def turn(x: torch.Tensor) -> torch.Tensor:
        low, high = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat((-high, low), -1) * sin[:, None]

    return turn(q), turn(k)


def heads(axis: str) -> Tensor:
    return Tensor("tokens", axis, "head", dtype=torch.bfloat16, layouts=("contiguous", "sliced"))


LLAMA = {"heads": 32, "kv_heads": 8, "head": 128}

factors = Tensor("tokens", "head", dtype=torch.bfloat16, values=Uniform(-1, 1))
context = Context(
    rope,
    inputs={"q": heads("heads"), "k": heads("kv_heads"), "cos": factors, "sin": factors},
    workloads=[{"tokens": 8, **LLAMA}, {"tokens": 8192, **LLAMA}],
    cpu_workloads=[{"tokens": 16, "heads": 4, "kv_heads": 2, "head": 64}],
    fixed=tuple(LLAMA),
    constraints=Constraints(cuda_graph=True),
)
