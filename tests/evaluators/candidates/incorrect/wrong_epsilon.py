import torch.nn.functional as F

OP = "rmsnorm"
REASON = "On tiny inputs"


def run(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-5)
