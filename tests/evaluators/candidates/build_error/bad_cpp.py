OP = "softmax"
REASON = "int broken = nothing"


def build(toolchain):
    toolchain.cpp("int broken = nothing;")


def run(x):
    return x.softmax(-1)
