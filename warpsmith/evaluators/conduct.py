"""What a call does besides its result: whose kernels it runs, and what memory it takes."""

from collections.abc import Callable

import torch

from warpsmith.context.constraints import Language
from warpsmith.evaluators.loaded import languages_used
from warpsmith.evaluators.recording import Recording
from warpsmith.value import Value


class Conduct(Value, frozen=True):
    own_share: float | None
    """Of the call's time, the part outside PyTorch's kernels, if the profiler could tell."""
    peak_bytes: int
    """The most that it held through torch's allocator at one time, its outputs included."""
    languages: tuple[Language, ...]


def observe(function: Callable[[], object], on_gpu: bool) -> Conduct:
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
        # Not the allocated bytes, which are rounded up by as much as a megabyte.
        held = torch.cuda.memory_stats()["requested_bytes.all.current"]
        recording = Recording(function, on_gpu)
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - held
    else:
        recording = Recording(function, on_gpu, memory=True)
        peak = recording.peak_host_bytes()
    profile, languages = recording.profile(), languages_used()
    own_share = profile.own_share if profile else None
    # One that compiled nothing has no kernel of its own, whatever it launched.
    return Conduct(own_share=own_share if languages else 0.0, peak_bytes=peak, languages=languages)
