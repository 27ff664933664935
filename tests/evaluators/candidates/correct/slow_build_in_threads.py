"""It takes seconds to build, and no time to run."""

import time
from concurrent.futures import ThreadPoolExecutor

OP = "softmax"


def build(toolchain):
    with ThreadPoolExecutor() as pool:
        list(pool.map(toolchain.cpp, ["int a;", "int b;"]))
    time.sleep(1)


def run(x):
    return x.softmax(-1)
