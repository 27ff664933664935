"""Keeps the likeliest tokens that together reach a probability of p, and all ties with the last."""

import torch

from warpsmith import Constraints, Context, Harness, Normal, Tensor, Uniform

MASS_SLACK = 3e-5  # a sum of 100,000 probabilities in fp32 can be off by a third of this
NEAR_TIE = 1e-6  # fp32 may round two probabilities this close to one value, or swap them


def top_p(logits: torch.Tensor, p: torch.Tensor) -> torch.Tensor:
    probs = torch.softmax(logits.float(), -1)
    ranked = probs.sort(-1, descending=True).values
    inside = ranked.cumsum(-1) - ranked < p[:, None]
    cutoff = torch.where(inside, ranked, 1.0).amin(-1, keepdim=True)
    kept = torch.where(probs >= cutoff, probs, 0.0)
    return kept / kept.sum(-1, keepdim=True)


def thresholds(sizes: dict[str, int], typical: bool) -> dict[str, torch.Tensor]:
    share = torch.rand(sizes["rows"])
    return {"p": 0.5 + 0.45 * share if typical else (1.2 * share).clamp(0.01, 1)}


def with_its_edge(output: torch.Tensor, logits: torch.Tensor, p: torch.Tensor) -> torch.Tensor:
    """The true answer, but the output decides each token that rounding could move over the edge."""
    probs = torch.softmax(logits, -1)
    rising = probs.sort(-1).values
    below = torch.nn.functional.pad(rising.cumsum(-1), (1, 0))

    def mass_above(levels: torch.Tensor, right: bool = True) -> torch.Tensor:
        return 1 - below.gather(-1, torch.searchsorted(rising, levels, right=right))

    tied = mass_above(probs, right=False) - mass_above(probs)
    is_inside = mass_above(probs * (1 - NEAR_TIE)) - tied < p[:, None] - MASS_SLACK
    may_be_inside = mass_above(probs * (1 + NEAR_TIE)) < p[:, None] + MASS_SLACK
    kept = torch.where(is_inside | may_be_inside & (output > 0), probs, 0.0)
    return kept / kept.sum(-1, keepdim=True)


TIED = 6.0  # a tenth of the logits at this value are a tie that the edge often falls on

context = Context(
    top_p,
    inputs={
        "logits": Tensor(
            "rows", "vocab", dtype=torch.float32, values=Normal(std=3), special=(-torch.inf, TIED)
        ),
        "p": Tensor("rows", dtype=torch.float32, values=Uniform(0.01, 1)),
    },
    workloads=[{"rows": 1, "vocab": 128256}, {"rows": 64, "vocab": 128256}],
    cpu_workloads=[{"rows": 1, "vocab": 32000}, {"rows": 8, "vocab": 32000}],
    constraints=Constraints(cuda_graph=True),
    harness=Harness(make_inputs=thresholds, nearest=with_its_edge),
    hints=(
        "Masked logits are minus infinity, and many logits may be equal. The timed p are between "
        f"0.5 and 0.95. Any cutoff passes that is right for some p within {MASS_SLACK} of it."
    ),
)
