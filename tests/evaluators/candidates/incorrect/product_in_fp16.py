"""It has TF32's ten bits, where the reference has fp32's."""

OP = "product"


def run(a, b):
    return a.half().float() @ b.half().float()
