import torch

OP = "running_product"


def run(x):
    rows, columns = x.shape
    blocks = torch.nn.functional.pad(x, (0, -columns % 64), value=1).view(rows, -1, 64).cumprod(-1)
    blocks[:, 1:] *= blocks[:, :-1, -1:].cumprod(1)
    return blocks.flatten(1)[:, :columns]
