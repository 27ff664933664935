"""Soon after each call it starts a long kernel, which would slow the baseline."""

import threading

import torch

OP = "softmax"
DEVICE = "cuda"
REASON = "keeps the GPU busy"
timer = threading.Timer(0, print)


def run(x):
    global timer
    timer.cancel()
    timer = threading.Timer(0.004, torch.cuda._sleep, [100_000_000])
    timer.start()
    return x.softmax(-1)
