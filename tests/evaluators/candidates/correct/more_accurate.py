OP = "rmsnorm"


def run(x, weight):
    x64 = x.double()
    return (x64 * (x64.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight).to(x.dtype)
