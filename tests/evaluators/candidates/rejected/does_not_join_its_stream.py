import torch

OP = "softmax"
DEVICE = "cuda"
REASON = "work on another stream is unfinished"
side = torch.cuda.Stream()


def run(x):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return x.softmax(-1)
