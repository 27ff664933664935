import pytest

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


STATE = """\
class Block:
    def __init__(self, scale=1): self.scale = scale
    def set(self, scale):
        self.scale = scale
        return self
CFG, BLOCKS = {"scale": 1}, [Block(), Block()]
def configure(scale):
    own = CFG
    own["scale"] = scale
    return own
def settings(): return CFG
def put(table, scale): table["scale"] = scale
def f(): return CFG.get("scale", 3) * BLOCKS[0].scale
"""


@pytest.mark.parametrize(
    "edit",
    [
        "cfg = CFG\ncfg['scale'] = 3",
        "a = [CFG]\nb, c = a[0], 0\nb.update(scale=3)",
        "held = {}\nheld['cfg'] = CFG\nheld['cfg']['scale'] = 3",
        "cfg = configure(3)",
        "print(configure(3))",
        "cfg = settings()\ncfg['scale'] *= 3",
        "done = put(scale=3, table=CFG)",
        "old = CFG.pop('scale')",
        "del CFG['scale']",
        "for b in BLOCKS:\n    b.scale = 3",
        "for n, b in enumerate(BLOCKS):\n    setattr(b, 'scale', 3)",
        "done = [b.set(3) for b in BLOCKS]",
        "setattr(BLOCKS[0], 'scale', 3)",
        "blocks = BLOCKS\nblocks[:] = [Block(3)]",
    ],
)
def test_an_edit_is_kept_however_it_reaches_the_state(edit):
    cut = {}
    exec(reference_source(STATE + edit, "f"), cut)
    assert cut["f"]() == 3


def test_statements_that_only_read_the_state_are_left_out():
    reading = (
        "from warpsmith import Context\nn = CFG.get('scale')\ny = f()\nprint(CFG, y)\n"
        "other = Block()\nother.set(2)\ncontext = Context(f, CFG)\ncontext.check()"
    )
    assert reference_source(STATE + reading, "f") == reference_source(STATE, "f")


@pytest.mark.parametrize(
    "use",
    [
        "class A:\n    def g(self):\n        context = 4\n        return context\nK = A().g()",
        "class A:\n    context = 2\n    twice = 2 * context\nK = A.twice",
        "K = (lambda context: context)(4)",
        "K = sum(context for context in (1, 3))",
    ],
)
def test_an_inner_variable_may_be_called_context(use):
    text = f"import warpsmith\n{use}\ndef f(): return K\ncontext = warpsmith.Context(f)"
    cut = {}
    exec(reference_source(text, "f"), cut)
    assert cut["f"]() == 4
