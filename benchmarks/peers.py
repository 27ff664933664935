"""Exported files against Liger Kernel and FlexAttention, on one GPU and with one stopwatch.

pip install liger-kernel
python benchmarks/peers.py EXPORTS [OP ...]

An op without a file had no winner, so its compiled reference stands in. Liger's cross-entropy and
mixture of experts read a count on the host in each call. Their times include that round trip.
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from liger_kernel.ops import fused_moe_kernels
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
from liger_kernel.ops.mlp import LigerMLPFunction
from liger_kernel.transformers import functional as liger
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from triton.runtime.autotuner import Autotuner

from warpsmith.context.context import label
from warpsmith.context.text import summary
from warpsmith.evaluators.answer import as_tensors
from warpsmith.evaluators.inputs import TYPICAL, draw_inputs, secret_generator
from warpsmith.evaluators.machine import describe_device
from warpsmith.evaluators.stopwatch import CALLS, Stopwatch
from warpsmith.kernels.catalog import read_target

Call = Callable[[], Any]
compiled = partial(torch.compile, mode="max-autotune-no-cudagraphs", dynamic=False)
flex = compiled(flex_attention)

# Each peer takes the op's inputs and gives the call to time. What it does before that is free.


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Call:
    """Liger turns in place, and reads half of each table."""
    by_head = [x.clone()[None].transpose(1, 2) for x in (q, k)]
    return lambda: [y[0].transpose(0, 1) for y in liger.liger_rope(*by_head, cos, sin)]


def gated_mlp(x: Tensor, *weights: Tensor) -> Call:
    return lambda: LigerMLPFunction.apply(x[None], *weights)[0]


def moe(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, weights: Tensor) -> Call:
    """Liger would keep the configurations that it tuned for another number of tokens."""
    for kernel in vars(fused_moe_kernels).values():
        if isinstance(kernel, Autotuner):
            kernel.cache.clear()
    return partial(LigerFusedMoEFunction.apply, x, gate_up, down, experts.int(), weights)


def prefill_attention(q: Tensor, k: Tensor, v: Tensor) -> Call:
    length = q.shape[2]
    mask = create_block_mask(lambda _b, _h, i, j: i >= j, None, None, length, length, q.device)
    return partial(flex, q, k, v, block_mask=mask, enable_gqa=True)


def paged_decode(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor) -> Call:
    """Its blocks are far larger than a page, so it gets each sequence gathered beforehand."""
    keys, values = (x[table].flatten(1, 2).transpose(1, 2).contiguous() for x in (k, v))
    mask: BlockMask = create_block_mask(
        lambda b, _h, _i, j: j < lengths[b], len(q), None, 1, keys.shape[2], q.device
    )
    return lambda: flex(q[:, :, None], keys, values, block_mask=mask, enable_gqa=True)[:, :, 0]


PEERS: dict[str, Callable[..., Call]] = {
    "rmsnorm": lambda *inputs: partial(liger.liger_rms_norm, *inputs, 1e-6),
    "add_rmsnorm": lambda *inputs: partial(liger.liger_fused_add_rms_norm, *inputs, 1e-6),
    "swiglu": lambda *inputs: partial(liger.liger_swiglu, *inputs),
    "softmax": lambda x: partial(liger.liger_softmax, x),
    "cross_entropy": lambda *inputs: partial(liger.liger_cross_entropy, *inputs, reduction="none"),
    **{peer.__name__: peer for peer in (rope, gated_mlp, moe, prefill_attention, paged_decode)},
}


def error_of(call: Call, expected: Any) -> float:
    pairs = zip(as_tensors(call()), as_tensors(expected), strict=True)
    return max(((a.float() - b.float()).norm() / b.float().norm()).item() for a, b in pairs)


@torch.no_grad()
def main(exports: Path, ops: list[str], device: str = "cuda") -> None:
    found = describe_device(device)
    stopwatch = Stopwatch(device, found.cache_bytes)
    print(f"{found.kind}\n\n| Op | Workload | Ours | Its error | Peer | Its error |")
    print("| --- " * 6 + "|")
    for op in ops or PEERS:
        context, path = read_target(op).load(), exports / f"{op}.py"
        run = runpy.run_path(str(path))["run"] if path.exists() else compiled(context.reference)
        for workload in context.workloads_on(device):
            inputs = draw_inputs(context, workload.sizes, TYPICAL, secret_generator(device), 0)
            if op == "rope":  # as in a real model, and as Liger assumes
                inputs[2:] = [x.chunk(2, -1)[0].repeat(1, 2) for x in inputs[2:]]
            expected, cells = context.reference(*inputs), [op, label(workload.sizes)]
            for call in (partial(run, *inputs), PEERS[op](*inputs)):
                try:
                    error = error_of(call, expected)
                except Exception as failure:  # a peer may refuse a size, and the others still count
                    cells += ["failed", summary(failure)]
                    continue
                cells += [f"{stopwatch.time(call, CALLS).time:.1f} µs", f"{error:.0e}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
