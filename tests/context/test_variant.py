import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from warpsmith.context.axes import size_of, sizes_in
from warpsmith.context.source import ContextSource
from warpsmith.context.variant import Variant
from warpsmith.errors import BadInput
from warpsmith.kernels.catalog import read_target


def test_workloads_change_neither_the_name_nor_the_fingerprint():
    usual = read_target("w4a16_linear")
    varied = read_target("w4a16_linear", Variant.parse(None, ["tokens=3", "inputs = 896,tokens=2"]))
    assert (varied.name, varied.fingerprint) == (usual.name, usual.fingerprint)
    sent = ContextSource.model_validate_json(varied.model_dump_json())
    assert [each.sizes for each in sent.load().workloads] == [
        {"tokens": 3, "inputs": 4096, "outputs": 14336},
        {"tokens": 2, "inputs": 896, "outputs": 14336},
    ]
    assert usual.load().workloads[0].sizes["tokens"] == 1


def test_workloads_that_coincide_on_a_cpu_still_differ_on_a_gpu():
    variant = Variant.parse(workloads=["length=2048", "length=2048,head=64"])
    context = read_target("prefill_attention", variant).load()
    assert [each.sizes["head"] for each in context.workloads] == [128, 64]
    assert [each.sizes["head"] for each in context.cpu_workloads] == [64]


def test_a_dtype_replaces_that_of_the_activations_and_gives_a_name_of_its_own():
    varied = read_target("fp8_linear", Variant.parse("fp16"))
    assert varied.name == "fp8_linear_float16"
    dtypes = [x.dtype for x in varied.load().inputs.values()]
    assert dtypes == [torch.float16, torch.float8_e4m3fn, torch.float32]
    assert read_target("fp8_linear", Variant.parse("bf16")).name == "fp8_linear"


def test_batch_invariance_is_added_to_the_other_constraints():
    varied = read_target("linear", Variant.parse(batch_invariant="tokens"))
    constraints = varied.load().constraints
    assert (constraints.batch_invariant, constraints.cuda_graph) == ("tokens", True)
    assert varied.name == "linear_batch_invariant"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int4"}, "must be one of fp32"),
        ({"workloads": ["8"]}, "as in tokens=8"),
        ({"workloads": ["tokens=1,tokens=2"]}, "each axis once"),
        ({"workloads": ["tokens=0"]}, "positive integer"),
        ({"workloads": ["token=8"]}, "tokens"),
        ({"workloads": ["m=8"]}, "The axes are"),
        ({"workloads": ["inputs=200"]}, "inputs/128 is no whole number"),
        ({"batch_invariant": "inputs"}, r"one of \['tokens'\]"),
    ],
)
def test_a_bad_option_names_its_cure(options, message):
    with pytest.raises(BadInput, match=message):
        read_target("w4a16_linear", Variant.parse(**options))


def test_an_axis_that_is_indexed_is_no_batch():
    with pytest.raises(BadInput, match="'pages', which page_table indexes"):
        read_target("paged_decode", Variant.parse(batch_invariant="pages"))


@given(st.integers(1, 50), st.integers(1, 50))
def test_sizes_are_read_back_from_shapes_with_scaled_axes(n, k):
    declared, sizes = [("2*n", "k/4", 3), ("n", "k")], {"n": n, "k": 4 * k}
    shapes = [[size_of(axis, sizes) for axis in axes] for axes in declared]
    assert shapes[0] == [2 * n, k, 3]
    assert sizes_in(declared, shapes) == sizes
    assert sizes_in(declared, [shapes[0], [n, 4 * k + 1]]) is None
    assert sizes_in(declared, [shapes[0], [n + 1, 4 * k]]) is None
