"""The sizes of a model and of its cache. They follow from its configuration alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from warpsmith.errors import BadInput, Unsupported
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.machine import describe_device, resolve_device_type
from warpsmith.serving.engine.shapes import PAGE, Shapes, pages_for
from warpsmith.serving.settings import Settings
from warpsmith.tracing.model.capture import model_dtype, prefix_of
from warpsmith.tracing.model.hub import read_config
from warpsmith.tracing.model.traffic import Subject

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
DEFAULT_CONTEXT = 8192  # each doubling adds a graph for each size of batch and chunk
CACHE_SHARE_OF_A_GPU = 0.25
CACHE_BYTES_ON_A_CPU = 1 << 30


@dataclass(frozen=True)
class Geometry:
    settings: Settings
    config: Any
    device: Device

    @classmethod
    def of(cls, settings: Settings, device: Device | None = None) -> "Geometry":
        """By default, on this machine."""
        config = read_config(settings.model)
        if reason := _unsupported(config):
            raise Unsupported(
                f"{settings.model} {reason}. The endpoint serves the dense Llama, Mistral, Qwen2 "
                "and Qwen3 models. For another, use `warpsmith optimize` and `warpsmith.apply`."
            )
        device = device or describe_device(resolve_device_type(settings.device))
        geometry = cls(settings, config, device)
        if (settings.max_context or 0) > geometry.longest:
            raise BadInput(f"--max-context may be up to {geometry.longest} for {settings.model}.")
        if (settings.max_context or 0) > geometry.pages * PAGE:
            raise BadInput(
                f"The cache holds {geometry.pages * PAGE} tokens, which is less than "
                "--max-context. Raise --cache-tokens."
            )
        return geometry

    @property
    def name(self) -> str:
        """Of the endpoint, and the start of its contexts' names."""
        return f"{prefix_of(Subject(self.settings.model, self.settings.dtype))}_serving"

    @cached_property
    def dtype(self) -> torch.dtype:
        asked = self.settings.dtype
        return model_dtype(asked) if asked else self.config.dtype or torch.float32

    @property
    def head(self) -> int:
        config = self.config
        return int(vars(config).get("head_dim") or config.hidden_size // config.num_attention_heads)

    @property
    def longest(self) -> int:
        """Within a sliding window, attention is the full one."""
        window = vars(self.config).get("sliding_window")
        return int(min(filter(None, (self.config.max_position_embeddings, window))))

    @property
    def page_bytes(self) -> int:
        heads = 2 * self.config.num_hidden_layers * self.config.num_key_value_heads
        return int(PAGE * heads * self.head * self.dtype.itemsize)

    @cached_property
    def pages(self) -> int:
        """For requests. It depends on no free memory, since it is a size of the workloads."""
        if self.settings.cache_tokens:
            return pages_for(self.settings.cache_tokens)
        on_a_gpu = int(self.device.memory_bytes * CACHE_SHARE_OF_A_GPU)
        room = on_a_gpu if self.device.type == "cuda" else CACHE_BYTES_ON_A_CPU
        wanted = self.settings.max_batch * pages_for(self._wanted_context)
        return min(wanted, room // self.page_bytes)

    @property
    def max_context(self) -> int:
        return min(self._wanted_context, self.pages * PAGE)

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.settings.max_batch, self.settings.chunk, self.max_context)

    # After the requests' pages come one for padding to write to, and then the gate's.

    @property
    def spare_page(self) -> int:
        return self.pages

    @property
    def gate_pages(self) -> range:
        return range(self.pages + 1, self.pages + 2 + pages_for(self.shapes.chunks[-1]))

    @property
    def all_pages(self) -> int:
        return self.gate_pages.stop

    @property
    def _wanted_context(self) -> int:
        return self.settings.max_context or min(self.longest, DEFAULT_CONTEXT)


def _unsupported(config: Any) -> str:
    if config.model_type not in FAMILIES:
        return f"is of the type {config.model_type}"
    settings = vars(config)
    if not all(name.endswith("ForCausalLM") for name in config.architectures or ()):
        return f"is a {config.architectures[0]}, which generates no text"
    if settings.get("quantization_config"):
        return "is quantized"
    if config.hidden_act != "silu" or settings.get("mlp_bias"):
        return "has an MLP with a bias or another activation than SiLU"
    if config.rope_parameters.get("rope_type") == "longrope":
        return "changes its rotary embedding with the length"
    return ""
