import pytest

from warpsmith.context.source import ContextSource
from warpsmith.errors import BrokenContext, UnreadableFile
from warpsmith.kernels.catalog import read_target

X = '"x": Tensor("rows", "columns", dtype=torch.float32)'


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"body": "return x +"}, "line 4: SyntaxError"),
        ({"more": "hints=undefined"}, "line 5: NameError"),
        ({"more": "hints=__import__('absent_package')"}, "Install that package"),
        ({"more": "hints=exit()"}, "SystemExit"),
        ({"more": "name='../up'"}, "cannot name an exported file"),
        ({"parameters": "y"}, r"takes \(y\), but inputs names x"),
        ({"parameters": "x, eps"}, "Declare one input for each parameter"),
        ({"inputs": '{"x": torch.ones(3)}'}, "must be a warpsmith.Tensor"),
        ({"inputs": '{"x": Tensor("rows", dtype=float)}'}, "like torch.bfloat16"),
        ({"inputs": '{"x": Tensor("rows", dtype="bflot16")}'}, "Did you mean bfloat16"),
        ({"inputs": '{"x": Tensor("rows", dtype="fp8")}'}, "could mean two dtypes"),
        ({"workloads": '[{"rows": n + 1, "columns": 2} for n in range(65)]'}, "limit is 64"),
        ({"inputs": '{"x": Tensor(("rows",), dtype=torch.half)}'}, "name or a positive size"),
        ({"inputs": '{"x": Tensor("rows", dtype=torch.int32)}'}, r"Add values=Integers"),
        (
            {"inputs": '{"x": Tensor("rows", dtype=torch.int32, values=Integers(0, "row"))}'},
            "Did you mean rows",
        ),
        ({"inputs": '{"x": Tensor("rows", dtype=torch.half, special=["-inf"])}'}, "special must"),
        ({"workloads": "[]"}, "one or more"),
        ({"workloads": '{"rows": 1, "columns": 2}'}, "must be a list"),
        ({"workloads": '[{"rows": 1}]'}, "needs a size for 'columns'"),
        ({"workloads": '[{"rows": 1, "colums": 2}]'}, "Did you mean columns"),
        ({"workloads": '[{"rows": 0, "columns": 2}]'}, "positive integer, not 0"),
        ({"workloads": '[{"rows": 1, "columns": 2}] * 2'}, "listed twice"),
        ({"workloads": '[Workload({"rows": 1, "columns": 2}, 0)]'}, "weight above 0"),
        ({"body": "return x * len(context.axes)"}, "must stand alone"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_cure(context_file, mistake, message):
    path = context_file(**mistake)
    with pytest.raises(BrokenContext, match=message) as caught:
        read_target(path)
    assert str(caught.value).startswith(str(path))


def test_a_file_without_a_context_says_what_to_add(tmp_path):
    (tmp_path / "empty.py").write_text("")
    with pytest.raises(BrokenContext, match="Add `context = Context"):
        read_target(tmp_path / "empty.py")


def test_a_reference_from_another_module_is_refused(context_file):
    path = context_file(parameters="input")
    text = path.read_text().replace("Context(reference", "Context(torch.nn.functional.silu")
    path.write_text(text.replace('"x"', '"input"'))
    with pytest.raises(BrokenContext, match="with a def at the top of this file"):
        read_target(path)


@pytest.mark.parametrize("content", [None, b"\xff\xfe\x00x", b"#" * (1 << 20) + b"\n"])
def test_an_absent_binary_or_huge_file_is_unreadable(tmp_path, content):
    if content:
        (tmp_path / "op.py").write_bytes(content)
    with pytest.raises(UnreadableFile, match=r"op\.py"):
        read_target(tmp_path / "op.py")


def test_the_fingerprint_follows_the_meaning_and_not_the_workloads(context_file):
    def fingerprint(**parts):
        return read_target(context_file(**parts)).fingerprint

    same = fingerprint()
    assert fingerprint(workloads='[{"rows": 3, "columns": 5}]') == same
    assert fingerprint(body="# a remark\nreturn x.tanh( )") == same
    assert fingerprint(body="return x.sin()") != same
    assert fingerprint(inputs="{" + X.replace("float32", "float16") + "}") != same


def test_a_byte_order_mark_and_crlf_change_nothing(context_file):
    path = context_file()
    plain = read_target(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_target(path) == plain


def test_inputs_follow_the_order_of_the_parameters(context_file):
    inputs = '{"y": Tensor("columns", dtype=torch.float32), ' + X + "}"
    source = read_target(context_file("return x * y", inputs, parameters="x, y"))
    assert [each.name for each in source.inputs] == ["x", "y"]


def test_a_context_travels_as_json_without_its_file(context_file):
    path = context_file("return x.sin() * 41")
    sent = read_target(path).model_dump_json()
    path.unlink()
    assert ContextSource.model_validate_json(sent).load().axes == ("rows", "columns")


def test_what_a_context_prints_stays_off_standard_output(context_file, capsys):
    read_target(context_file(more="hints=str(print('hello'))"))
    assert capsys.readouterr() == ("", "hello\n")


def test_a_reference_may_have_decorators(context_file):
    path = context_file()
    path.write_text(path.read_text().replace("def reference", "@torch.no_grad()\ndef reference"))
    assert "@torch.no_grad()" in read_target(path).reference
