"""It works on another stream, and waits for that."""

import torch

OP = "softmax"
DEVICE = "cuda"
side = torch.cuda.Stream()


def run(x):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x.softmax(-1)
    torch.cuda.current_stream().wait_stream(side)
    return y
