"""Kernels on what the judge does not try: other dtypes, NaN, and every short length."""

import pytest
import torch

from warpsmith.context.module import load_module
from warpsmith.kernels.catalog import headers, library_kernels, read_target
from warpsmith.kernels.toolchain import CompileError, Toolchain

WIDTHS = [*range(1, 35), 255, 4096, 4097, 20000, 140000]


def kernels():
    for op in ("cross_entropy", "rmsnorm", "softmax"):
        for language in library_kernels(op):
            marks = [] if language == "cpp" else [pytest.mark.gpu]
            yield pytest.param((op, language), marks=marks, id=f"{op}_{language}")


@pytest.fixture(scope="module", params=list(kernels()))
def agree(request):
    """Asserts that the kernel gives what the reference gives for a matrix."""
    op, language = request.param
    module = load_module(library_kernels(op)[language].source, f"{op}_{language}.py")
    if hasattr(module, "build"):
        module.build(Toolchain(headers()))
    reference = read_target(op).load().reference

    def check(x):
        rows, width = x.shape
        others = {
            "rmsnorm": torch.randn(width).to(x.dtype),
            "cross_entropy": torch.arange(rows) % width,
        }
        inputs = [x, others[op]] if op in others else [x]
        inputs = [each.to("cpu" if language == "cpp" else "cuda") for each in inputs]
        got, expected = module.run(*inputs), reference(*inputs)
        torch.testing.assert_close(got, expected, equal_nan=True, atol=1e-5, rtol=_rtol(got.dtype))

    check.widths = WIDTHS if language != "triton" else [1, 33, 4096, 4097]  # each is a compile
    torch.manual_seed(0)
    return check


def _rtol(dtype):
    return max(2 * torch.finfo(dtype).eps, 2e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_kernel_matches_its_reference_at_every_width(agree, dtype):
    for width in agree.widths:
        agree((3 * torch.randn(3, width)).to(dtype))


def test_nan_and_infinity_come_out_as_from_the_reference(agree):
    x = torch.randn(5, 4096, dtype=torch.bfloat16)
    x[0, 7], x[1, 9], x[2, 11], x[3] = torch.nan, torch.inf, -torch.inf, -torch.inf
    agree(x)


def test_a_compile_error_quotes_the_line():
    with pytest.raises(CompileError, match="int broken = nothing"):
        Toolchain({}).cpp("int broken = nothing;")


def test_arguments_arrive_as_pointers_int64_and_double():
    source = 'extern "C" void f(double* y, long n, double x) { *y = n + x; }'
    y = torch.zeros(1, dtype=torch.float64)
    Toolchain({}).cpp(source).f(y, 1 << 40, 0.25)
    assert y.item() == (1 << 40) + 0.25


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_row_may_be_masked_with_the_lowest_finite_number(agree, dtype):
    x = torch.randn(2, 4096, dtype=dtype)
    x[0], x[1, 5:] = torch.finfo(dtype).min, torch.finfo(dtype).min
    agree(x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("has_fp32_scale", [False, True])
def test_an_int8_product_that_cuda_passes_on_is_the_references(dtype, has_fp32_scale):
    kernel = load_module(library_kernels("w8a16_linear")["cuda"].source, "kernel.py")
    x = torch.randn(kernel.MOST_TOKENS + 1, 32, dtype=dtype)
    weight = torch.randint(-128, 128, (8, 32), dtype=torch.int8)
    scale = torch.rand(8, dtype=torch.float32 if has_fp32_scale else dtype)
    reference = read_target("w8a16_linear").load().reference
    assert torch.equal(kernel.run(x, weight, scale), reference(x, weight, scale))
