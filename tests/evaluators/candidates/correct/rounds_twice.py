"""As Llama does: back to bf16 before the weight."""

OP = "rmsnorm"


def run(x, weight):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight
