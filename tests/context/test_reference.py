from warpsmith.context.reference import reference_source

FILE = """\
from __future__ import annotations
import functools, math
import json
from warpsmith import Context

SCALE = 2; UNUSED = 3
TABLE = {}
for key in range(3):
    TABLE[key] = key * SCALE
TABLE.update(last=10)

@functools.cache
def offset(n):
    return math.floor(n)  # rounds down

def reference(x):
    context = TABLE[2] + TABLE["last"]
    return x + context + offset(1.5)

context = Context(reference)
print(reference(1))
"""


def test_the_reference_keeps_all_that_it_needs():
    names = {}
    exec(reference_source(FILE, "reference"), names)
    assert names["reference"](100) == 115


def test_the_rest_of_the_file_is_left_out():
    source = reference_source(FILE, "reference")
    assert [word for word in ("warpsmith", "json", "UNUSED", "print") if word in source] == []
    assert "# rounds down" in source


def test_seeding_and_filling_calls_are_kept():
    text = "import random\nrandom.seed(1)\nT = [*range(9)]\nrandom.shuffle(T)\ndef f(): return T"
    whole, cut = {}, {}
    exec(text, whole)
    exec(reference_source(text, "f"), cut)
    assert cut["f"]() == whole["f"]() != [*range(9)]
