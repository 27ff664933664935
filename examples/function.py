"""A function, made faster where it stands. Run it: python examples/function.py"""

import torch

import warpsmith


def token_losses(labels, logits):
    return -logits.float().log_softmax(-1).gather(-1, labels[:, None])[:, 0]


def batch(tokens):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits = torch.randn(tokens, 32000, dtype=torch.bfloat16, device=device)
    return torch.randint(32000, (tokens,), device=device), logits


fast = warpsmith.optimize(token_losses, [batch(32), batch(64)])

for _ in range(3):
    labels, logits = batch(48)
    torch.testing.assert_close(fast(labels, logits), token_losses(labels, logits))
print(f"{fast.speedup:.2f} times as fast" if fast.speedup else "Nothing beat PyTorch")
