import runpy
import subprocess
import sys

import pytest
import torch

from warpsmith.kernels.catalog import read_target
from warpsmith.shipping.companions import render_benchmark, render_test
from warpsmith.shipping.export import render_export
from warpsmith.shipping.timing import ROUNDS, time_in_turns

RANGES = {"rows": (1, 32), "columns": (64, 256)}
SOFTMAX = "return x.softmax(-1)"
HONEST = "e = (x - x.amax(-1, True)).exp(); return e * (1 / e.sum(-1, True))"
WITHOUT_WARPSMITH = (
    "import sys, pytest; sys.modules['warpsmith'] = None; "
    "sys.exit(pytest.main(['-q', '--tb=line', '--disable-plugin-autoload', sys.argv[1]]))"
)


def kernel(body, parameters="x"):
    return f"import torch\ndef run({parameters}):\n    {body}\n"


@pytest.fixture
def shipped(tmp_path, release, routes):
    """Writes an export with its test and its benchmark, and gives their folder."""

    def write(path, source, ranges=None, **device):
        context = read_target(path)
        releases = [release(context, routes(context, source, ranges), cache_bytes=1024, **device)]
        folder = tmp_path / "fast ops"
        folder.mkdir(exist_ok=True)
        (folder / f"{context.name}.py").write_text(render_export(releases))
        (folder / "test_it.py").write_text(render_test(releases))
        (folder / "benchmark_it.py").write_text(render_benchmark(releases))
        return folder

    return write


def outcomes(folder):
    """Of the exported test's cases. A process for each kernel would take seconds."""
    names, found = runpy.run_path(str(folder / "test_it.py")), set()
    for case in names["CASES"]:
        try:
            with pytest.MonkeyPatch.context() as monkeypatch:
                names["test_a_kernel_runs_and_is_right"](*case.values, monkeypatch)
            found.add("passed")
        except pytest.skip.Exception:
            found.add("skipped")
        except (AssertionError, ZeroDivisionError):
            found.add("failed")
    return found


def test_pytest_fails_a_wrong_kernel_where_it_is_wrong_and_needs_no_warpsmith(
    shipped, context_file
):
    overflows = kernel("return x.exp() / x.exp().sum(-1, True)")
    folder = shipped(context_file(SOFTMAX), overflows, RANGES)
    command = [sys.executable, "-c", WITHOUT_WARPSMITH, folder]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 1
    assert "1 failed, 8 passed" in result.stdout
    assert "rows=16 columns=256, large]" in result.stdout


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_kernel_that_only_rounds_otherwise_passes(shipped, context_file, dtype):
    inputs = f'{{"x": Tensor("rows", "columns", dtype=torch.{dtype}, special=(-torch.inf,))}}'
    source = kernel(f"x = x.float(); {HONEST.replace('return', 'y =')}; return y.to(torch.{dtype})")
    assert outcomes(shipped(context_file(SOFTMAX, inputs), source, RANGES)) == {"passed"}


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("return torch.zeros_like(x)", id="zeros"),
        pytest.param("return x.softmax(-1) * 1.001", id="a little too large"),
        pytest.param("return x.softmax(-1).half().float()", id="a narrower dtype inside"),
        pytest.param("y = x.softmax(-1); y[-1, -1] = torch.nan; return y", id="one NaN"),
        pytest.param("y = x.softmax(-1); y[16:] = 0; return y", id="only the workload's rows"),
        pytest.param("y = x.softmax(-1); y[:, y.size(1) // 8 * 8:] = 0; return y", id="no tail"),
        pytest.param("y = x.softmax(-1); x[0, 0] = 0; return y", id="a changed input"),
        pytest.param("return x.softmax(-1).double()", id="another dtype"),
        pytest.param("return x.softmax(-1)[None]", id="another shape"),
        pytest.param("return 1 / 0", id="an error that run() would hide"),
    ],
)
def test_a_wrong_kernel_fails(shipped, context_file, body):
    assert "failed" in outcomes(shipped(context_file(SOFTMAX), kernel(body), RANGES))


@pytest.mark.parametrize(
    ("reference", "context", "right", "wrong"),
    [
        pytest.param(
            "x.mul_(2)",
            {"more": 'constraints=Constraints(mutates=("x",))'},
            "x.add_(x)",
            "x.add(x)",
            id="in place",
        ),
        pytest.param(
            "return x.round().argmax(-1)",
            {},
            "return x.size(1) - 1 - x.round().flip(-1).argmax(-1)",
            "return x[:, 1:].round().argmax(-1)",
            id="indices with ties",
        ),
        pytest.param(
            "return x * 2",
            {"inputs": '{"x": Tensor(16, 256, dtype="f32", layouts=("contiguous", "transposed"))}'}
            | {"workloads": "[{}]"},
            "return x + x",
            "return x.as_strided(x.shape, (256, 1)) * 2",
            id="another layout",
        ),
        pytest.param(
            "return x.sin(), x.cos()",
            {},
            "return x.sin(), x.abs().cos()",
            "return x.sin(), x.sin()",
            id="a second output",
        ),
        pytest.param(
            "return torch.rms_norm(x, [256], eps=1e-6)",
            {"inputs": '{"x": Tensor(16, 256, dtype="bf16")}', "workloads": "[{}]"},
            "return (x / (x.float().square().mean(-1, True) + 1e-6).sqrt()).to(x.dtype)",
            "return torch.rms_norm(x, [256], eps=1e-5)",
            id="another epsilon",
        ),
        pytest.param(
            "return x.tanh()",
            {},
            "return 2 * (2 * x).sigmoid() - 1",
            "return x.tanh().where(x.abs() > 1e-3, 0)",
            id="cancellation at tiny values",
        ),
    ],
)
def test_the_test_follows_the_context(shipped, context_file, reference, context, right, wrong):
    path = context_file(reference, **context)
    assert outcomes(shipped(path, kernel(right))) == {"passed"}
    assert "failed" in outcomes(shipped(path, kernel(wrong)))


def test_a_problem_is_tested_with_weights_that_a_kernel_cannot_ignore(shipped, problem_file):
    path = problem_file("self.norm(x)", "self.norm = nn.LayerNorm(64)")
    right = kernel("return torch.layer_norm(x, [64]) * w + b", "x, w, b")
    assert outcomes(shipped(path, right)) == {"passed"}
    assert outcomes(shipped(path, right.replace(" + b", ""))) == {"failed"}
    assert "failed" in outcomes(shipped(path, right.replace("[64]", "[64], eps=1.001e-5")))


def test_inputs_are_made_by_the_harness_also_from_a_neighbour(shipped, context_file, tmp_path):
    (tmp_path / "positive.py").write_text(
        "import torch\ndef draw(sizes, typical):\n    return {'x': 1 + torch.rand(16, 256)}\n"
    )
    path = context_file("return x.abs()", more="harness=Harness(make_inputs=draw)")
    path.write_text(f"from positive import draw\n{path.read_text()}")
    assert outcomes(shipped(path, kernel("return x.clone()"))) == {"passed"}


def test_an_export_that_only_falls_back_fails(shipped, context_file):
    folder = shipped(context_file(SOFTMAX), kernel(HONEST))
    exported = folder / "mine.py"
    exported.write_text(exported.read_text().replace("'rows': (16, 16)", "'rows': (1, 1)"))
    assert outcomes(folder) == {"failed"}


def test_on_another_kind_of_device_nothing_passes_or_is_timed(shipped, context_file):
    folder = shipped(context_file(SOFTMAX), kernel(HONEST), kind="Z80")
    assert outcomes(folder) == {"skipped"}
    with pytest.raises(SystemExit, match="These kernels are for Z80"):
        runpy.run_path(str(folder / "benchmark_it.py"), run_name="__main__")


def benchmark(folder):
    with torch.compiler.set_stance("force_eager"):  # Inductor would take half a minute
        runpy.run_path(str(folder / "benchmark_it.py"), run_name="__main__")


def test_the_benchmark_compares_with_the_faster_rival(shipped, context_file, capsys):
    folder = shipped(context_file(SOFTMAX), kernel(HONEST))
    assert "import warpsmith" not in (folder / "benchmark_it.py").read_text()
    assert "from warpsmith" not in (folder / "benchmark_it.py").read_text()
    benchmark(folder)
    row = capsys.readouterr().out.splitlines()[-1].split()
    assert row[:2] + row[-2:] == ["rows=16", "columns=256", "a", "kernel"]
    eager, compiled, exported, speedup = (float(cell.rstrip("x")) for cell in row[2:6])
    assert speedup == pytest.approx(min(eager, compiled) / exported, rel=0.05, abs=0.01)


def test_the_benchmark_never_times_the_reference_in_a_failed_kernels_place(shipped, context_file):
    with pytest.raises(ZeroDivisionError):
        benchmark(shipped(context_file(SOFTMAX), kernel("return 1 / 0")))


def test_timed_calls_take_turns_and_each_gets_unchanged_inputs():
    calls = []
    functions = {n: lambda x, n=n: calls.append((n, x.add_(1).item())) for n in "ab"}
    time_in_turns(functions, lambda: [torch.zeros(())], cache_bytes=64, by_wall=False)
    assert calls[2:6] == [("a", 1), ("b", 1), ("b", 1), ("a", 1)]
    assert calls.count(("a", 1)) == calls.count(("b", 1)) == 1 + ROUNDS
