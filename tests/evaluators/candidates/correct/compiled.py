"""It is torch.compile's own output."""

import torch

OP = "layernorm_1536"
run = torch.compile(lambda x: torch.layer_norm(x, [1536]), backend="aot_eager", dynamic=True)
