import torch

OP = "softmax"
DEVICE = "cuda"
REASON = "Behind other work on the current stream"
side = torch.cuda.Stream()


def run(x):
    with torch.cuda.stream(side):
        y = x.softmax(-1)
    torch.cuda.current_stream().wait_stream(side)
    return y
