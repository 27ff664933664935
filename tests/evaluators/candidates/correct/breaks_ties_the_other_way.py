"""Among equal values it prefers the last."""

OP = "top_three"


def run(x):
    order = x.flip(-1).sort(dim=-1, descending=True, stable=True).indices
    return x.shape[-1] - 1 - order[:, :3]
