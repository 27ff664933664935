"""It is torch.compile's output, and must still be that when it is timed."""

import traceback

import torch

OP = "layernorm_1536"
calls = []


def backend(graph, _):
    return lambda *inputs: calls.append(1) or graph(*inputs)


compiled = torch.compile(lambda x: torch.layer_norm(x, [1536]), backend=backend, dynamic=True)


def run(x):
    calls.clear()
    y = compiled(x)
    assert calls or not any(frame.name == "time" for frame in traceback.extract_stack())
    return y
