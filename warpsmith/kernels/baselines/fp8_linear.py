"""A product in e4m3. Each token is quantized on the fly, and each output has a scale."""

import torch

from warpsmith import Constraints, Context, Harness, Tensor, Uniform

E4M3_MAX = 448


def fp8_linear(x: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    token_scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / E4M3_MAX
    quantized = (x.float() / token_scale).to(weight.dtype)
    return torch._scaled_mm(quantized, weight.t(), token_scale, scale[None], out_dtype=x.dtype)


def in_fp64(x: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """The rounding to e4m3 is part of the op, and no error.

    Many quotients are ties, which the scale's last bit decides. A GPU's PyTorch multiplies by a
    reciprocal for it, and a CPU's divides. This goes the other way, so that both ways pass.
    """
    top = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12)
    token_scale = top / torch.full_like(top, E4M3_MAX) if x.is_cuda else top * (1 / E4M3_MAX)
    quantized = (x.float() / token_scale).to(torch.float8_e4m3fn).double()
    return quantized @ weight.t() * token_scale * scale


def bell_shaped(sizes: dict[str, int], typical: bool) -> dict[str, torch.Tensor]:
    weight = torch.randn(sizes["outputs"], sizes["inputs"]).mul_(50)
    return {"weight": weight.clamp_(-E4M3_MAX, E4M3_MAX)}


context = Context(
    fp8_linear,
    inputs={
        "x": Tensor("tokens", "inputs", dtype=torch.bfloat16, layouts=("contiguous", "sliced")),
        "weight": Tensor(
            "outputs",
            "inputs",
            dtype=torch.float8_e4m3fn,
            values=Uniform(-E4M3_MAX, E4M3_MAX),
            constant=True,
        ),
        "scale": Tensor("outputs", dtype=torch.float32, values=Uniform(1e-5, 2e-3), constant=True),
    },
    workloads=[{"tokens": tokens, "inputs": 4096, "outputs": 14336} for tokens in (16, 4096)],
    cpu_workloads=[{"tokens": 16, "inputs": 256, "outputs": 96}],
    fixed=("inputs", "outputs"),
    constraints=Constraints(cuda_graph=True),
    harness=Harness(make_inputs=bell_shaped, truth=in_fp64),
    hints="Divide x by its scale with a true division, and round to the nearest even value.",
)
