"""A run() gets the parameters and then the buffers, after the inputs."""

import torch.nn.functional as F

OP = "norm_problem"


def run(x, weight, bias, scale, shift, gamma, beta, mean, variance, batches):
    normed = F.batch_norm(F.linear(x, weight, bias), mean, variance, scale, shift)
    return F.layer_norm(normed, x.shape[1:], gamma, beta)
