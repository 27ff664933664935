"""A Transformers model's weights, run over a paged cache by the ops that have releases.

Its own forward() adds and normalizes in separate modules, and projects q, k and v one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from warpsmith.serving.engine.batch import Inputs, uploaded
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.ops import Ops
from warpsmith.serving.engine.shapes import PAGE, Shape
from warpsmith.shipping.swapping.aligning import align

# cuDNN would build a plan for each new shape, inside a request.
_PRECOMPILED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class _Layer:
    source: Any
    qkv: Tensor
    qkv_bias: Tensor | None
    next_norm: Tensor
    keys: Tensor
    values: Tensor


class Network:
    def __init__(self, model: Any, geometry: Geometry) -> None:
        """The model goes on working, on the same memory."""
        self.model, self.geometry, self.device = model, geometry, model.device
        config, body = geometry.config, model.model
        align(model.requires_grad_(False).parameters())
        self._heads = [config.num_attention_heads, *[config.num_key_value_heads] * 2]
        size = (geometry.all_pages, PAGE, config.num_key_value_heads, geometry.head)
        like = body.norm.weight
        norms = [*(layer.input_layernorm for layer in body.layers[1:]), body.norm]
        self._cache = like.new_zeros(len(norms), 2, *size)
        self._layers = [
            _Layer(layer, *_merged(layer), norm.weight, *cache)
            for layer, norm, cache in zip(body.layers, norms, self._cache, strict=True)
        ]
        positions = torch.arange(geometry.max_context, device=self.device)
        self._turns = torch.cat(body.rotary_emb(like, positions[None]))
        self.tokens = torch.arange(config.vocab_size + geometry.settings.max_batch + 1)
        """Each token, and then the latest of each seat, which the host need not know yet."""
        self.tokens = self.tokens.remainder(config.vocab_size).to(self.device)

    def clear(self, pages: Sequence[int]) -> None:
        """PyTorch's attention multiplies what it masks, so one NaN would spread to others."""
        self._cache.index_fill_(2, uploaded(np.array(pages), self.device), 0)

    def logits(self, ops: Ops, shape: Shape, inputs: Inputs) -> Tensor:
        body = self.model.model
        cos, sin = (each.index_select(0, inputs.positions) for each in self._turns)
        lengths = inputs.positions + 1
        residual = body.embed_tokens.weight.index_select(0, self.tokens[inputs.tokens])
        x = ops.rmsnorm(residual, body.layers[0].input_layernorm.weight)
        for layer in self._layers:
            attention, mlp = layer.source.self_attn, layer.source.mlp
            qkv = _biased(ops.linear(x, layer.qkv), layer.qkv_bias)
            q, k, v = qkv.unflatten(1, (sum(self._heads), -1)).split(self._heads, 1)
            if self.geometry.config.model_type == "qwen3":
                q = ops.rmsnorm(q.flatten(0, 1), attention.q_norm.weight).view_as(q)
                k = ops.rmsnorm(k.flatten(0, 1), attention.k_norm.weight).view_as(k)
            q, k = ops.rope(q, k, cos, sin)
            layer.keys.flatten(0, 1).index_copy_(0, inputs.places, k)
            layer.values.flatten(0, 1).index_copy_(0, inputs.places, v)
            if shape.phase == "decode":
                x = ops.paged_decode(q, layer.keys, layer.values, inputs.table, lengths)
            elif shape.slots:
                x = _after_earlier_chunks(q, layer, inputs)
            else:
                heads_first = (each.transpose(0, 1)[None] for each in (q, k, v))
                x = ops.prefill_attention(*heads_first)[0].transpose(0, 1)
            x = _biased(ops.linear(x.flatten(1), attention.o_proj.weight), attention.o_proj.bias)
            x, residual = ops.add_rmsnorm(x, residual, layer.source.post_attention_layernorm.weight)
            x = ops.gated_mlp(x, mlp.gate_proj.weight, mlp.up_proj.weight, mlp.down_proj.weight)
            x, residual = ops.add_rmsnorm(x, residual, layer.next_norm)
        wanted = x if shape.phase == "decode" else x.index_select(0, inputs.last)
        logits: Tensor = ops.linear(wanted, self.model.lm_head.weight)
        return logits


def _merged(layer: Any) -> tuple[Tensor, Tensor | None]:
    parts = [layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj]
    weight = torch.cat([part.weight for part in parts])
    for part, rows in zip(parts, weight.split([len(p.weight) for p in parts]), strict=True):
        part.weight.data = rows
    return weight, None if parts[0].bias is None else torch.cat([part.bias for part in parts])


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def _after_earlier_chunks(q: Tensor, layer: _Layer, inputs: Inputs) -> Tensor:
    gathered = (pages[inputs.table[0]].flatten(0, 1) for pages in (layer.keys, layer.values))
    k, v = (each.transpose(0, 1)[:, None] for each in gathered)
    grouped = q.transpose(0, 1).unflatten(0, (len(k), -1))
    visible = torch.arange(k.shape[2], device=q.device) <= inputs.positions[:, None]
    k, v = (each.expand(-1, grouped.shape[1], -1, -1) for each in (k, v))
    with sdpa_kernel(_PRECOMPILED):
        return F.scaled_dot_product_attention(grouped, k, v, visible).flatten(0, 1).transpose(0, 1)
