OP = "softmax"
REASON = "candidate.py, line 6: error"


def build(toolchain):
    toolchain.cpp("int broken = nothing;")


def run(x):
    return x.softmax(-1)
