"""Python itself, with the folder on its path, says what each layout of files must compute."""

import importlib
import sys
from textwrap import dedent

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from warpsmith.context import neighbours
from warpsmith.context.module import load_module
from warpsmith.context.source import ContextSource, context_from
from warpsmith.errors import BrokenContext
from warpsmith.kernels.catalog import read_target

X = torch.tensor([1.0, -2.0, 3.0])
CONTEXT = """
from warpsmith import Context, Harness, Tensor
context = Context(f, inputs={"x": Tensor("n", dtype="fp32")}, workloads=[{"n": 64}])
"""

LAYOUTS = {
    "a module by its name": {
        "op": "import aid\ndef f(x): return aid.twice(x) + aid.K",
        "aid": "K = 3\ndef twice(x): return 2 * x",
    },
    "state that is edited through an alias, a call and a loop": {
        "op": "import a\nc = a.C\nc[0] = 2\nd = a.put(3)\nfor t in a.T:\n  t[0] = 5\n"
        "from a import f",
        "a": "C, D, T = [1], [1], [[1]]\ndef put(v):\n  D[0] = v\n  return D\n"
        "def f(x): return x * C[0] * D[0] * T[0][0]",
    },
    "the reference itself": {
        "op": "from aid import shifted as f",
        "aid": "import torch\ndef shifted(x): return torch.roll(x, 1)",
    },
    "a reference named like a builtin": {
        "op": "from aid import sum as f",
        "aid": "from base import total\ndef sum(x): return x + total()",
        "base": "def total(): return sum([1, 2])",
    },
    "one name in three files": {
        "op": "import a, b\nK = 5\ndef f(x): return a.f(x) * b.f(x) + K",
        "a": "K = 2\ndef f(x): return x + K",
        "b": "K = 7\ndef f(x, K=K): return x - K",
    },
    "one alias for two packages": {
        "op": "import math as m\nfrom a import g\ndef f(x): return g(x) * m.e",
        "a": "import torch as m\ndef g(x): return m.abs(x)",
    },
    "a global that a local would hide": {
        "op": "import a\ndef f(x):\n  k = 2\n  return x * k + a.k + sum(k for k in (a.k, 1))",
        "a": "k = 100",
    },
    "packages and relative imports": {
        "op": "import pkg.deep.end\nfrom pkg import g\ndef f(x): return g(x) + pkg.deep.end.K",
        "pkg/__init__": "from .g import g",
        "pkg/g": "from . import deep\nfrom .deep import end as e\ndef g(x): return x * e.K",
        "pkg/deep/__init__": "",
        "pkg/deep/end": "from ..sizes import N\nK = N + 1",
        "pkg/sizes": "N = 4\nassert __spec__.parent == __package__ != ''",
    },
    "a folder without __init__": {
        "op": "from pkg import a\nimport pkg.b as c\ndef f(x): return x * a.K + c.K",
        "pkg/a": "K = 2",
        "pkg/b": "K = 9",
    },
    "stars": {
        "op": "K = 1\nJ = 2\nfrom a import *\ndef f(x): return x * K + J + floor(2.5)",
        "a": "from math import *\n__all__ = ['K', 'floor']\nK = 10\nJ = 20",
    },
    "an import inside a function": {
        "op": "def f(x):\n  from a import g\n  import b\n  return g(x) + b.K",
        "a": "import b\nK = b.K * 2\ndef g(x):\n  import math\n  return x * K * math.pi",
        "b": "K = 3",
    },
    "a circle": {
        "op": "import a\ndef f(x): return a.even(x, 3)",
        "a": "import b\ndef even(x, n): return b.odd(x + 1, n - 1) if n else x",
        "b": "import a\ndef odd(x, n): return a.even(x * 2, n - 1) if n else x",
    },
    "classes": {
        "op": "from a import Scale\nsize = 1\nlayer = Scale()\ndef f(x): return layer(x) + size",
        "a": """
            from __future__ import annotations
            import dataclasses, torch.nn
            size = 4
            @dataclasses.dataclass
            class Config:
                size: int = size
            class Scale(torch.nn.Module):
                def forward(self, x): return x * Config().size + size
        """,
    },
    "a table that decorators fill": {
        "op": "import acts\nfrom table import ACTS\ndef f(x): return ACTS['cube'](x)",
        "table": "ACTS = {}\ndef register(g):\n  ACTS[g.__name__] = g\n  return g",
        "acts": "from table import register\n@register\ndef cube(x): return x ** 3",
    },
    "settings that change after an import": {
        "op": """
            import a
            from a import K, J
            a.K = 5
            a.set_up()
            def f(x): return a.g(x) + 100 * K + 1000 * J
        """,
        "a": "K = J = 1\ndef set_up():\n  global J\n  J = 7\ndef g(x): return x * K + J",
    },
    "a fallback for a neighbour that cannot load": {
        "op": """
            try:
                from fast import g
            except ImportError:
                from slow import g
            def f(x): return g(x)
        """,
        "fast": "import absent_package\ndef g(x): return absent_package.g(x)",
        "slow": "def g(x): return -x",
    },
    "a script with parts for warpsmith": {
        "op": "from a import g, ROW\ndef f(x): return g(x)",
        "a": """
            from warpsmith import Tensor
            ROW = Tensor("n", dtype="fp32")
            K = 2
            def g(x): return x * K
            if __name__ == "__main__":
                K = 3
        """,
    },
    "non-ASCII names": {
        "op": "from größe import 倍\ndef f(x): return x * 倍",
        "größe": "倍 = 3",
    },
}


def write(folder, files):
    for name, text in files.items():
        path = folder / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text) + (CONTEXT if name == "op" else "\n"), encoding="utf-8")
    return folder / "op.py"


def by_python(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder)
        try:
            return importlib.import_module("op").f(X)
        finally:
            for name in {path.stem for path in folder.iterdir()}:
                for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                    del sys.modules[loaded]


def standalone(source):
    return vars(load_module(source.reference, "alone.py"))[source.function]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_context_and_its_cut_out_reference_compute_what_python_does(
    tmp_path, monkeypatch, layout
):
    sent = read_target(write(tmp_path / "my ops", LAYOUTS[layout])).model_dump_json()
    expected = by_python(tmp_path / "my ops", monkeypatch)
    (tmp_path / "my ops").rename(tmp_path / "gone")
    source = ContextSource.model_validate_json(sent.replace("my ops", "another machine"))
    assert torch.equal(source.load().reference(X), expected)
    assert torch.equal(standalone(source)(X), expected)


NAMES = st.sampled_from(["k", "g", "m0", "m1", "m0_k", "m1_g", "abs", "x"])
BODIES = st.sampled_from(
    [
        "return {0} * {1} + {2}",
        "return sum({3} * {0} for {3} in ({1}, {2}))",
        "return (lambda {3}, y={1}: {3} - y)({2}) + {0}",
        "{3} = {0} + 1; return {3} * abs(-2)",
    ]
)


@given(st.lists(st.tuples(NAMES, NAMES, NAMES, NAMES, BODIES), min_size=1, max_size=3))
def test_no_choice_of_names_changes_what_is_computed(tmp_path_factory, modules):
    """Each module has a constant, and a function that calls that of the module before."""
    files, last = {"m0": "def g(x): return x"}, "g"
    for n, (constant, function, parameter, local, body) in enumerate(modules, 1):
        inner = body.format(parameter, f"a{n}.{last}({parameter})", f"K{n}", local)
        files[f"m{n}"] = (
            f"import m{n - 1} as a{n}\n{constant} = {n + 1}\nK{n} = {constant} * 3\n"
            f"def {function}({parameter}): {inner}"
        )
        last = function
    files["op"] = f"def f(x):\n  from m{len(modules)} import {last} as h\n  return h(x)"
    source = read_target(write(tmp_path_factory.mktemp("names"), files))
    assert outcome(standalone(source)) == outcome(source.load().reference)


def outcome(function):
    """Some choices hide a builtin, and then both must fail."""
    try:
        return function(5)
    except (TypeError, RecursionError) as error:
        return type(error)


def test_a_triton_kernel_keeps_its_source_and_its_callee(tmp_path):
    start = "import triton\nimport triton.language as tl\n"
    files = {
        "op": "import kernel\ndef f(x): return kernel.load",
        "kernel": start + "import parts\n@triton.jit\ndef load(p): return parts.load(p) + 1",
        "parts": start + "@triton.jit\ndef load(p): return tl.load(p)",
    }
    source = read_target(write(tmp_path, files))
    assert "parts.load(p) + 1" in source.load().reference(0).src
    assert "kernel_load(p)" in standalone(source)(0).src
    assert "def load(p): return tl.load(p)" in source.reference


def test_the_reference_reads_as_one_file_with_only_what_it_uses(tmp_path):
    aid = "import json, torch\nUNUSED = 1\n\ndef g(x):\n    return torch.abs(x)  # no sign"
    source = read_target(
        write(tmp_path, {"op": "import aid\ndef f(x): return aid.g(x)", "aid": aid})
    )
    assert source.reference == (
        "import torch\n\n\ndef g(x):\n    return torch.abs(x)  # no sign\n"
        "\n\ndef f(x):\n    return g(x)\n"
    )


def test_the_fingerprint_follows_what_the_reference_uses_of_a_neighbour(tmp_path):
    def fingerprint(aid):
        files = {"op": "from aid import K\ndef f(x): return x * K", "aid": aid}
        return read_target(write(tmp_path, files)).fingerprint

    assert fingerprint("K = 2") == fingerprint("# twice\n\nK = 2\nJ = 1") != fingerprint("K = 3")


def test_a_harness_may_come_from_a_neighbour(tmp_path):
    def read(factor):
        files = {"op": "import aid\ndef f(x): return x * 2", "base": f"K = {factor}"}
        path = write(tmp_path, files | {"aid": "from base import K\ndef exact(x): return x * K"})
        path.write_text(path.read_text().replace("}])", "}], harness=Harness(truth=aid.exact))"))
        return read_target(path)

    source = read(2)
    name, text = source.standalone(source.load().harness.truth)
    assert vars(load_module(text, "truth.py"))[name](4) == 8
    assert source.fingerprint != read(3).fingerprint


def test_neighbours_of_one_name_do_not_disturb_each_other(tmp_path):
    op = "import aid\ndef f(x):\n  from aid import K\n  return x * K + aid.K"
    first, second = (
        read_target(write(tmp_path / str(k), {"op": op, "aid": f"K = {k}"})).load() for k in (2, 5)
    )
    assert [each.reference(1) for each in (first, second, first)] == [4, 10, 4]
    assert "aid" not in sys.modules


def test_a_neighbour_may_be_saved_on_windows_or_named_on_macos(tmp_path):
    path = write(tmp_path, {"op": "from caf\xe9 import g\ndef f(x): return g(x)"})
    (tmp_path / "cafe\u0301.py").write_bytes(b"\xef\xbb\xbfdef g(x):\r\n\r\n  return x + 1\r\n")
    assert standalone(read_target(path))(1) == 2


def test_a_file_named_after_the_module_that_it_imports_gets_that_module(tmp_path):
    path = write(tmp_path, {"op": "import math\ndef f(x): return x * math.floor(2.5)"})
    assert standalone(read_target(path.rename(tmp_path / "math.py")))(1) == 2


def test_generated_text_has_no_neighbours(tmp_path):
    path = write(tmp_path, {"op": "", "math": "pi = 3"})
    text = "import math\ndef f(x): return x * math.pi" + CONTEXT
    for place in (path, tmp_path / "absent.py"):
        assert standalone(context_from(text, place))(1) == pytest.approx(3.14159)


USES_AID = "import aid\ndef f(x): return x * aid.K"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"aid": "K = 1\nK +"}, r"aid\.py, line 2: SyntaxError"),
        ({"aid": "K = 1 / 0"}, r"aid\.py, line 1: ZeroDivisionError"),
        ({"aid": "import absent_package"}, r"aid\.py, line 1: .* Install that package"),
        ({"aid": "import op"}, r"aid\.py, line 1: op is the context file itself.* third file"),
        ({"aid": "", "aid/__init__": ""}, r"op\.py, line 1: aid could mean .*__init__\.py or"),
        ({"aid": "import random", "random": ""}, "line 1: random could mean .* standard library"),
        ({"aid": "import torch", "torch": ""}, "line 1: torch could mean .* the installed"),
        ({"aid": "def K(): 1\ndef K(): 2"}, r"aid\.py, line 2: K is defined here and on line 1"),
        ({"aid": "import warpsmith\nK = len(warpsmith.__all__)"}, "must stand alone"),
        ({"aid": "globals()['J'] = 1\nK = J"}, "fails to load with NameError"),
        ({"op": "from aid import J", "aid": ""}, "line 1: .* import name 'J' from 'aid'"),
        ({"op": "from .aid import K", "aid": ""}, "line 1: .* Write `from aid import K`"),
        (
            {"op": "import aid\ndef f(x): return x * getattr(aid, 'K')", "aid": "K = 1"},
            r"op\.py, line 2: this uses the module aid itself.* Write aid\.NAME",
        ),
        (
            {"op": "import sys\nsys.path.append(__file__[:-5] + 'lib')\nimport far", "lib/far": ""},
            r"op\.py, line 3: far is found through a change to sys\.path.* Put .*far\.py or a link",
        ),
    ],
)
def test_a_mistake_among_neighbours_is_reported_with_its_place(tmp_path, files, message):
    search_path = list(sys.path)
    with pytest.raises(BrokenContext, match=message):
        read_target(write(tmp_path, {"op": USES_AID} | files))
    assert sys.path == search_path


@pytest.mark.parametrize("limit", ["MAX_NEIGHBOURS", "MAX_NEIGHBOUR_BYTES"])
def test_too_much_to_travel_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(neighbours, limit, {"MAX_NEIGHBOURS": 1}.get(limit, 20))
    files = {"op": USES_AID, "aid": "from b import K", "b": "K = 1234567"}
    with pytest.raises(BrokenContext, match=r"aid\.py, line 1: with this import, the neighbours"):
        read_target(write(tmp_path, files))
