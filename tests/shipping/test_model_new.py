import re

import pytest
import torch

from warpsmith.context.module import load_module
from warpsmith.kernels.catalog import library_kernels, read_target
from warpsmith.shipping.model_new import render_model_new

LINEAR = ("self.a(x) * self.scale", "self.a, self.scale = nn.Linear(64, 4), scale")
KERNEL = "def run(x, weight, bias):\n    return 2 * (x @ weight.T + bias)\n"


@pytest.fixture
def rendered(release, routes):
    def render(path, source=KERNEL):
        context = read_target(path)
        return render_model_new([release(context, routes(context, source))])

    return render


@pytest.fixture
def pair(rendered):
    """Both models and the count of kernel calls, made in one namespace as KernelBench does."""

    def load(path, source=KERNEL, scale=2.0):
        names = {}
        exec(path.read_text(), names)
        torch.manual_seed(42)
        theirs = names["Model"](scale)
        exec(rendered(path, source), names)
        torch.manual_seed(42)
        return theirs, names["ModelNew"](scale), names["kernel_calls"]

    return load


def test_it_has_the_models_weights_and_runs_the_kernel_in_training_mode(pair, problem_file):
    theirs, ours, calls = pair(problem_file(*LINEAR))
    x = torch.rand(8, 64)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    with torch.no_grad():
        torch.testing.assert_close(ours(x), theirs(x))
        theirs.a.weight.mul_(3)
        ours.load_state_dict(theirs.state_dict())
        torch.testing.assert_close(ours(x), theirs(x))
    assert calls.total() == 2


def test_with_gradients_on_the_kernel_runs_and_they_are_the_models(pair, problem_file):
    theirs, ours, calls = pair(problem_file(*LINEAR))
    x = torch.rand(8, 64)
    for model in (theirs, ours):
        model(x).relu_().square().sum().backward()
    assert calls.total() == 1
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (ours, theirs)))


@pytest.mark.parametrize(
    ("scale", "rows", "dtype"),
    [(3.0, 8, torch.float32), (2.0, 9, torch.float32), (2.0, 8, torch.float64)],
    ids=["another constructor argument", "another size", "another dtype"],
)
def test_what_was_not_judged_goes_to_the_model(pair, problem_file, scale, rows, dtype):
    theirs, ours, calls = pair(problem_file(*LINEAR), scale=scale)
    x = torch.rand(rows, 64, dtype=dtype)
    assert torch.equal(ours.to(dtype)(x), theirs.to(dtype)(x))
    assert not calls


def test_only_the_problems_own_number_goes_to_the_kernel(pair, problem_file):
    path = problem_file("x * s", inputs="[torch.rand(8, 64), 3.0]", parameters="x, s")
    _, ours, calls = pair(path, "def run(x, s=3.0):\n    return x * 3\n")
    x = torch.rand(8, 64)
    assert torch.equal(ours(x, 3.0), x * 3)
    assert torch.equal(ours(x, 4.0), x * 4)
    assert calls.total() == 1


def test_a_model_that_trains_otherwise_runs_the_kernel_only_in_eval_mode(pair, problem_file):
    path = problem_file("self.a(x)", "self.a = nn.BatchNorm1d(64)")
    source = "def run(x, w, b, m, v, _):\n    return (x - m) * (v + 1e-5).rsqrt() * w + b\n"
    theirs, ours, calls = pair(path, source)
    x = torch.rand(8, 64)
    with pytest.warns(UserWarning, match=r"Call \.eval"):
        assert torch.equal(ours(x), theirs(x))
    assert not calls
    torch.testing.assert_close(ours.eval()(x), theirs.eval()(x))
    assert calls.total() == 1


def test_a_failing_kernel_is_not_hidden(pair, problem_file):
    _, ours, _ = pair(problem_file(*LINEAR), "def run(*_):\n    return 1 / 0\n")
    with pytest.raises(ZeroDivisionError):
        ours(torch.rand(8, 64))


def test_importing_it_draws_no_random_number(rendered, problem_file):
    text = rendered(problem_file(LINEAR[0], LINEAR[1] + "; torch.rand(()).item()"))
    state = torch.get_rng_state()
    load_module(text, "solution.py")
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("language", ["triton", "cuda"])
def test_it_holds_nothing_that_kernelbenchs_static_checker_forbids(
    rendered, problem_file, language
):
    text = rendered(problem_file("x.softmax(1)"), library_kernels("softmax")[language].source)
    code = re.sub(r"(#|//).*", "", text)
    assert not re.findall(r"\b(?:pass|try|except|threading|multiprocessing|concurrent)\b", code)
    assert not re.findall(r"(?:import|from) warpsmith", code)
    assert ("= ExtensionToolchain(" in code) == ("load_inline(" in code) == (language == "cuda")


@pytest.mark.gpu
def test_cuda_is_built_by_pytorch_and_keeps_its_16_bit_operators(
    problem_file, release, routes, tmp_path, monkeypatch
):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "built"))
    context = read_target(problem_file("x.softmax(1)"))
    won = routes(context, library_kernels("softmax")["cuda"].source)
    text = render_model_new([release(context, won, type="cuda", kind=torch.cuda.get_device_name())])
    solution, x = load_module(text, "solution.py"), torch.rand(8, 64, device="cuda")
    torch.testing.assert_close(solution.ModelNew(2.0)(x), x.softmax(1))
    assert solution.kernel_calls.total() == len(list(tmp_path.glob("built/**/*.so"))) == 1
