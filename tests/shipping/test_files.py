import json

import pytest
from markdown_it import MarkdownIt

from warpsmith.errors import CannotExport
from warpsmith.shipping.files import export

EXTRAS = ["test", "benchmark", "report"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_each_flag_adds_its_file(publish, problem_file, warpsmith_here, tmp_path):
    publish(problem_file("x.tanh()"))
    warpsmith_here("export", tmp_path / "out", "--test", "--benchmark", "--report", "--model-new")
    assert sorted(contents(tmp_path / "out")) == [
        "7_My_problem.md",
        "7_My_problem.py",
        "7_My_problem_model_new.py",
        "benchmark_7_My_problem.py",
        "test_7_My_problem.py",
    ]


def test_earlier_extras_follow_a_release_that_withdraws_the_kernel(
    publish, problem_file, database, tmp_path
):
    path, folder = problem_file("x.tanh()"), tmp_path / "out"
    publish(path)
    export(database, folder, extras=[*EXTRAS, "model-new"])
    publish(path, source=None)
    assert len(export(database, folder)) == 5
    assert not any(b"my_kernel" in text for text in contents(folder).values())
    assert b"The file holds no kernel" in contents(folder)["7_My_problem.md"]


@pytest.mark.parametrize("name", ["test_mine.py", "benchmark_mine.py", "mine.md"])
def test_a_users_own_file_is_kept(publish, context_file, database, tmp_path, name):
    publish(context_file())
    (folder := tmp_path / "out").mkdir()
    (folder / name).write_text("mine")
    with pytest.raises(CannotExport, match="not an earlier export"):
        export(database, folder, extras=EXTRAS)
    assert contents(folder) == {name: b"mine"}
    assert [file.kind for file in export(database, folder)] == ["kernels"]


@pytest.mark.parametrize(("kind", "cause"), [("model-new", "KernelBench"), ("solution", "Trace")])
def test_another_format_is_refused_before_anything_is_written(
    publish, context_file, database, tmp_path, kind, cause
):
    publish(context_file())
    with pytest.raises(CannotExport, match=f"mine did not come from a .*{cause}"):
        export(database, tmp_path / "out", extras=[kind])
    assert not (tmp_path / "out").exists()


def test_a_solution_replaces_only_an_earlier_one(publish, database, tmp_path):
    tensor = {"shape": ["n"], "dtype": "float32"}
    definition = {
        "name": "double",
        "axes": {"n": {"type": "var"}},
        "inputs": {"x": tensor},
        "outputs": {"y": tensor},
        "reference": "def run(x):\n    return x * 2\n",
    }
    workload = {"uuid": "a", "axes": {"n": 64}, "inputs": {"x": {"type": "random"}}}
    (tmp_path / "definition.json").write_text(json.dumps(definition))
    (tmp_path / "workload.jsonl").write_text(json.dumps(workload))
    publish(tmp_path / "definition.json")
    _, solution = export(database, tmp_path / "out", extras=["solution"])
    assert json.loads(solution.path.read_text())["definition"] == "double"
    assert solution in export(database, tmp_path / "out")
    solution.path.write_text('{"sources": []}')
    with pytest.raises(CannotExport, match="not an earlier export"):
        export(database, tmp_path / "out", extras=["solution"])


def test_two_names_never_share_a_file(publish, context_file, database, tmp_path):
    publish(context_file(name="my op"))
    publish(context_file(name="my-op"))
    with pytest.raises(CannotExport, match=r"would both write .*test_my_op\.py"):
        export(database, tmp_path / "out", extras=["test"])


def test_a_folder_that_cannot_be_made_is_named(publish, context_file, database):
    publish(path := context_file())
    with pytest.raises(CannotExport, match=r"Cannot write in .*mine\.py/out"):
        export(database, path / "out")


@pytest.fixture
def report(database, tmp_path):
    def read():
        written = export(database, tmp_path / "out", extras=["report"])
        return written[-1].path.read_text()

    return read


def test_the_report_has_the_judges_figures(publish, context_file, report):
    publish(context_file())
    assert "| 4.0 | 2.0 | - | 1.0 | 2.00× | 1.50× | clock |" in report()
    assert "| `rows` 16, `columns` 256 | It is right | 25.0% of the tolerance |" in report()


def test_the_report_names_the_first_author_of_a_kernel(publish, context_file, report):
    publish(context_file(), model="coder-1")
    publish(context_file(), origin="release")
    assert "**written by a model**: `coder-1`" in report()


def test_text_stays_text_in_the_report(publish, context_file, report):
    text = "a | `b` <img src=x> [c](http://d.e) *f* @g\n# h"
    publish(context_file(), model=text, reason=text)
    page = MarkdownIt().enable("table").render(report())
    shown = "a | `b` &lt;img src=x&gt; [c](http://d.e) *f* @g # h"
    assert f"<td>{shown}</td>" in page
    assert f"<code>{shown}</code>" in page
