import importlib
import secrets
import subprocess
import sys

import pytest
import torch

from warpsmith.errors import CannotExport
from warpsmith.shipping.files import export

TANH = "def run(x):\n    return x.tanh()\n"
PAIR = '{"x": Tensor("rows", 8, dtype=torch.float32), "y": Tensor("rows", 8, dtype=torch.float32)}'


@pytest.fixture
def imported(database, tmp_path, monkeypatch):
    def load():
        name = f"ops_{secrets.token_hex(4)}"  # a process keeps a namespace for good
        export(database, tmp_path / name, package=name)
        monkeypatch.syspath_prepend(tmp_path / name)
        return importlib.import_module(name)

    return load


@pytest.fixture
def op_of(publish, context_file, imported):
    """Gives the op of a reference on x and y, and the count of its kernel's calls."""

    def make(body, kernel=None, more=""):
        path = context_file(body, PAIR, '[{"rows": 4}]', "x, y", more)
        source = f"import torch\ndef run(x, y):\n    {kernel or body}\n"
        publish(path, source, ranges={"rows": (2, 8)})
        package = imported()
        return package.mine, package.kernel_calls["mine"]

    return make


def pair(rows=4, **options):
    return torch.randn(rows, 8, **options), torch.randn(rows, 8, **options)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_pip_installs_it_and_it_needs_no_warpsmith(publish, context_file, database, tmp_path):
    pytest.importorskip("setuptools", minversion="70.1")  # which builds wheels on its own
    publish(context_file(), TANH)
    export(database, tmp_path / "out", package="fast_ops")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site"]
    subprocess.run([*pip, tmp_path / "out"], check=True)
    script = (
        "import sys; sys.modules['warpsmith'] = None\n"
        "import fast_ops, torch\n"
        "x = torch.randn(16, 256)\n"
        "assert torch.equal(torch.ops.fast_ops.mine(x), x.tanh())\n"
        "assert fast_ops.kernel_calls['mine'].total() == 1\n"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "site", check=True)


def test_an_op_passes_opcheck_and_its_kernel_runs_in_a_compiled_graph(op_of):
    op, calls = op_of("return (x * y).tanh(), x.sum(1)")
    for inputs in (pair(), pair(requires_grad=True), pair(rows=100)):
        torch.library.opcheck(op, inputs)
    calls.clear()
    fast = compiled(lambda x, y: op(x + 1, y)[0] * 2, dynamic=True)
    for x, y in (pair(3), pair(5), pair(100)):
        torch.testing.assert_close(fast(x, y), ((x + 1) * y).tanh() * 2)
    assert calls.total() == 2


def test_gradients_are_those_of_the_reference(op_of):
    op, calls = op_of("return (x * y).tanh()")
    x, y = pair(requires_grad=True)
    wanted = torch.autograd.grad((x * y).tanh().sum(), (x, y))
    for function in (op, compiled(lambda x, y: op(x, y))):
        torch.testing.assert_close(torch.autograd.grad(function(x, y).sum(), (x, y)), wanted)
    assert not calls


def test_an_input_is_changed_in_place_once(op_of):
    more = 'constraints=Constraints(mutates=("y",))'
    op, calls = op_of("return y.add_(x), x * 2", more=more)
    torch.library.opcheck(op, pair())
    calls.clear()
    for function in (op, compiled(lambda x, y: op(x, y))):
        x, y = pair()
        wanted, version = x + y, y._version
        torch.testing.assert_close((function(x, y), y), (x * 2, wanted))
        assert y._version > version
    assert calls.total() == 2
    x, y = torch.ones(4, 8, requires_grad=True), torch.ones(4, 8)
    op(x, y)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.ones(4, 8))


@pytest.mark.parametrize(
    ("body", "kernel"),
    [
        ("return (x + y).T", "return (x + y).T.contiguous()"),
        ("return x[:, 2:], (x + y)[1:]", None),
        ("z = x + y; return z, z", None),
        ("return x * (2 if y.sum().item() > 0 else 3)", None),
    ],
)
def test_outputs_are_new_and_lie_as_the_compiler_was_told(op_of, body, kernel):
    op, calls = op_of(body, kernel)
    torch.library.opcheck(op, pair(), test_utils=("test_schema", "test_faketensor"))
    assert calls


def test_autocast_goes_to_the_reference(op_of):
    op, calls = op_of("return x @ y.T")
    with torch.autocast("cpu"):
        assert compiled(lambda x, y: op(x, y).neg())(*pair()).dtype == torch.bfloat16
    assert not calls


@pytest.mark.parametrize(
    ("name", "op"), [("7 up", "op_7_up"), ("größe", "gruf6udfe"), ("name", "op_name")]
)
def test_any_release_gets_a_name_that_torch_takes(publish, context_file, imported, name, op):
    inputs = '{"é": Tensor("rows", "columns", dtype=torch.float32)}'
    publish(context_file("return é.tanh()", inputs, parameters="é", name=name), TANH)
    x = torch.randn(16, 256)
    assert torch.equal(getattr(imported(), op)(x), x.tanh())


def test_a_later_export_keeps_the_package_current(publish, context_file, database, tmp_path):
    folder = tmp_path / "out"
    publish(context_file(name="first"), TANH)
    export(database, folder, package="fast_ops")
    publish(context_file(name="second"), TANH)
    export(database, folder, ["second"])
    assert "['first', 'second'," in (folder / "fast_ops" / "__init__.py").read_text()
    with pytest.raises(CannotExport, match="holds the package fast_ops"):
        export(database, folder, package="other")


@pytest.mark.parametrize("name", ["", "a-b", "../up", "x\n", "json", "aten", "class", "mine"])
def test_a_bad_name_is_refused_before_anything_is_written(
    publish, context_file, database, tmp_path, name
):
    publish(context_file(), TANH)
    with pytest.raises(CannotExport, match="as in fast_ops"):
        export(database, tmp_path / "out", package=name)
    assert not (tmp_path / "out").exists()


def test_a_users_own_project_is_kept(publish, context_file, database, tmp_path):
    publish(context_file(), TANH)
    (folder := tmp_path / "out").mkdir()
    (folder / "pyproject.toml").write_text("[project]\nname = 'mine'\n")
    with pytest.raises(CannotExport, match="not an earlier export"):
        export(database, folder, package="fast_ops")
    assert [path.name for path in folder.iterdir()] == ["pyproject.toml"]
