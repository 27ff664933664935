"""However a file was saved or named, it means the same."""

import inspect
import os
import unicodedata

import pytest
import torch

from warpsmith.context.module import load_module
from warpsmith.context.text import MAX_BYTES, read_python
from warpsmith.context.variant import Variant
from warpsmith.errors import BrokenContext, UnreadableFile
from warpsmith.kernels.catalog import read_candidate, read_target

TEXT = '''\
import torch
from warpsmith import Constraints, Context, Integers, Tensor
MARK = """é
"""
def reference(é, µ):
    µ += len(MARK)
    return é + µ
context = Context(
    reference,
    inputs={"é": Tensor("2*größe", "größe", dtype="bf16"), "µ": Tensor("größe", dtype="bf16")},
    workloads=[{"größe": 8}],
    fixed=("größe",),
    constraints=Constraints(mutates=("µ",), precision="bf16"),
)
'''

SAVED = {
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "blank lines": ("\n\n" + TEXT.replace("\n    ", "\n  \n    ") + "\n\n").encode(),
    "no last newline": TEXT.rstrip().encode(),
    "tabs": TEXT.replace("    ", "\t").encode(),
    "page breaks": TEXT.replace("def ", "\f\n# \u2028\ndef ").encode(),
    "coding line": f"# -*- coding: utf-8 -*-\r\n{TEXT}".encode("utf-8-sig"),
    "Latin-1": f"#!/bin/python\n# coding: latin-1\n{TEXT}".encode("latin-1"),
    "cp1252 with CR": f"# coding=cp1252\n{TEXT}".replace("\n", "\r").encode("cp1252"),
    "long dtype": TEXT.replace('"bf16"', "torch.bfloat16").encode(),
    "capitals": TEXT.replace('"bf16"', '"BFloat16"').encode(),
    "spaced axes": TEXT.replace('"2*größe"', '"2 * größe "').encode(),
    "a list": TEXT.replace('("µ",)', '["µ"]').encode(),
    "split accents": TEXT.replace('"é":', '"e\u0301":').replace('{"grö', '{"gro\u0308').encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_way_a_context_was_saved_changes_nothing(tmp_path, form):
    def meaning(content):
        (tmp_path / "op.py").write_bytes(content)
        source = read_target(tmp_path / "op.py")
        reference = vars(load_module(source.reference, "alone.py"))[source.function]
        return source.fingerprint, source.inputs, source.load().workloads, reference(1, 2)

    assert meaning(SAVED[form]) == meaning(TEXT.encode())


@pytest.mark.parametrize("form", SAVED)
def test_a_candidate_keeps_its_lines_and_can_be_saved_again(tmp_path, form):
    """Triton reads a kernel through inspect, and `show` prints a candidate as UTF-8."""
    (path := tmp_path / "kernel.py").write_bytes(SAVED[form])
    source = read_candidate(path).source
    function = load_module(source, "candidate.py").reference
    assert inspect.getsource(function).split() == TEXT[TEXT.index("def") :].split()[:10]
    path.write_text(source, encoding="utf-8")
    assert read_candidate(path).source == source


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("rms norm", "rms norm"),
        ("归一化", "归一化"),
        ("मानक_हिंदी", "मानक_हिंदी"),
        (unicodedata.normalize("NFD", "größé"), "größé"),
        ("norm (1)", "norm_1"),
        ("Ann's op", "Ann_s op"),
        (os.fsdecode(b"caf\xe9 2"), "caf_2"),
    ],
)
def test_a_file_of_any_name_gives_a_name_that_travels(context_file, stem, name):
    path = context_file(name=stem)
    source, candidate = read_target(path), read_candidate(path)
    assert source.name == name
    for value in (source, candidate):
        assert type(value).model_validate_json(value.model_dump_json()) == value


def test_an_axis_is_found_however_a_terminal_spells_its_accents(tmp_path):
    (tmp_path / "op.py").write_bytes(TEXT.encode())
    variant = Variant.parse(workloads=["gro\u0308ße=3"])
    context = read_target(tmp_path / "op.py", variant).load()
    assert [workload.sizes for workload in context.workloads] == [{"größe": 3}]
    assert context.inputs["é"].dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a = 1\n\nb = '\xe9'\n", "line 3: this is not UTF-8"),
        (b"# \xe9\n", "line 1: this is not UTF-8"),
        (b"\n# coding: klingon\n", "line 2: the file cannot be read as klingon"),
        (b"# coding: rot13\n", "line 1: the file cannot be read as rot13"),
        (b"\xef\xbb\xbf# coding: latin-1\n", "line 1: the file cannot be read as latin-1"),
        ("a = 1".encode("utf-16"), "UTF-16. Save it as UTF-8"),
        ("a = 1".encode("utf-16-le"), "UTF-16. Save it as UTF-8"),
        pytest.param(b"#" * (MAX_BYTES + 1), "over 1 MiB", id="huge"),
    ],
)
def test_an_unreadable_file_is_reported_with_its_line_and_cure(tmp_path, content, message):
    (tmp_path / "op.py").write_bytes(content)
    with pytest.raises(UnreadableFile, match=rf"op\.py.*{message}"):
        read_python(tmp_path / "op.py")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"größe": 8', '"größe": 8, "größe": 9', "line 11: this dict has the key 'größe' twice"),
        ('"größe": 8', '"größe": 8, "größe ": 9', "line 8: A workload has .* one name"),
        ("context =", "def reference(): 1\ncontext =", "line 8: reference is .* on line 5"),
        (
            "import torch",
            "from torch import Tensor",
            "line 2: Tensor is defined here and on line 1",
        ),
        ("\n)\n", "\n)\ncontext = Context()", "line 15: context is defined here and on line 8"),
        ("context =", "mine =", "Add `context = mine`"),
        ("context =", "a = b =", "could mean a or b"),
        ('precision="bf16"', "precision=bf16", 'line 13: .* Write "bf16" in quotes'),
        ('precision="bf16"', "precision=torch.bf16", r"line 13: .* or torch\.bfloat16"),
        ('"2*größe"', '"größe*2"', r'A multiple is written as "2\*inner"'),
        ('"2*größe"', '" "', "line 10: An axis is a name"),
        ("fixed=", "hints=", "hints must be one string"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line_and_cure(tmp_path, old, new, message):
    (tmp_path / "op.py").write_bytes(TEXT.replace(old, new).encode())
    with pytest.raises(BrokenContext, match=rf"op\.py.*{message}"):
        read_target(tmp_path / "op.py")
