import ctypes

OP = "softmax"
REASON = "Segmentation fault"


def run(x):
    return ctypes.string_at(0)
