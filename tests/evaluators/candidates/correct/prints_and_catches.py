import torch

OP = "softmax"
print("loading")


def run(x):
    try:
        return torch.no_such_function(x)
    except AttributeError:
        print("falling back")
        return torch.softmax(x.float(), -1).to(x.dtype)
