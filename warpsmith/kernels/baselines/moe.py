"""A mixture of experts: each token goes through the gated MLPs that were chosen for it."""

import torch
import torch.nn.functional as F

from warpsmith import Constraints, Context, Harness, Integers, Normal, Tensor, Uniform


def moe(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    experts: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    ranked, order = experts.flatten().sort()
    ids = torch.arange(len(down), device=x.device)
    ends = torch.searchsorted(ranked, ids, right=True).int()
    gate, up = torch._grouped_mm(x[order // experts.shape[1]], gate_up.mT, ends).chunk(2, -1)
    routed = torch._grouped_mm(F.silu(gate) * up, down.mT, ends)
    by_token: torch.Tensor = routed[order.argsort()].unflatten(0, experts.shape)
    return (by_token * weights[..., None]).sum(1)


def expert_by_expert(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    experts: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    """PyTorch's grouped product has no fp64."""
    y = torch.zeros_like(x)
    for expert in experts.unique():
        tokens, choices = torch.where(experts == expert)
        gate, up = F.linear(x[tokens], gate_up[expert]).chunk(2, -1)
        y[tokens] += F.linear(F.silu(gate) * up, down[expert]) * weights[tokens, choices, None]
    return y


def routing(sizes: dict[str, int], typical: bool) -> dict[str, torch.Tensor]:
    """Typical draws use equally many experts, since the time depends on that."""
    count = sizes["experts"]
    if sizes["chosen"] > count:
        raise ValueError("chosen must not exceed experts")
    same = torch.Generator(torch.get_default_device()).manual_seed(0)
    scores = torch.randn(sizes["tokens"], count, generator=same if typical else None)
    if not typical:  # a few experts get nearly all tokens
        scores += 10 * torch.rand(()) * torch.randn(count)
    best, chosen = scores[torch.randperm(len(scores))].topk(sizes["chosen"])
    return {"experts": torch.randperm(count)[chosen], "weights": best.softmax(-1)}


def chosen_part(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    experts: torch.Tensor,
    weights: torch.Tensor,
) -> tuple[int, int]:
    one_expert = gate_up[0].numel() + down[0].numel()
    read = len(experts.unique()) * one_expert * down.itemsize
    return read + x.nbytes + experts.nbytes + weights.nbytes, 2 * experts.numel() * one_expert


def of_each_expert(*axes: str) -> Tensor:
    return Tensor("experts", *axes, dtype=torch.bfloat16, values=Normal(std=0.02), constant=True)


QWEN = {"hidden": 2048, "inner": 768, "experts": 128, "chosen": 8}

context = Context(
    moe,
    inputs={
        "x": Tensor("tokens", "hidden", dtype=torch.bfloat16, layouts=("contiguous", "sliced")),
        "gate_up": of_each_expert("2*inner", "hidden"),
        "down": of_each_expert("hidden", "inner"),
        "experts": Tensor("tokens", "chosen", dtype=torch.int64, values=Integers(0, "experts")),
        "weights": Tensor("tokens", "chosen", dtype=torch.bfloat16, values=Uniform(0, 1)),
    },
    workloads=[{"tokens": 16, **QWEN}, {"tokens": 2048, **QWEN}],
    cpu_workloads=[{"tokens": 16, "hidden": 128, "inner": 64, "experts": 8, "chosen": 2}],
    fixed=tuple(QWEN),
    constraints=Constraints(cuda_graph=True),
    harness=Harness(make_inputs=routing, truth=expert_by_expert, cost=chosen_part),
    hints=(
        "The experts of one token differ. In the timed calls they are chosen evenly, but all "
        "tokens may choose the same ones."
    ),
)
