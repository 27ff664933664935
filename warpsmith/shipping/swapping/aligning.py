"""Moves weights out of a mapped file, where they lie as no kernel was verified for."""

from collections.abc import Iterable

import torch

from warpsmith.shipping.dispatch import VERIFIED_ALIGNMENT


def align(tensors: Iterable[torch.Tensor]) -> None:
    """Views of torch's own memory stay, since their owner may write through another view."""
    for x in tensors:
        is_plain = type(x) is torch.nn.Parameter and x.is_cpu and x.layout is torch.strided
        if is_plain and x.data_ptr() % VERIFIED_ALIGNMENT and not x.untyped_storage().resizable():
            with torch.inference_mode(x.is_inference()):
                x.data = x.data.clone()
