"""What a call does besides its result: whose kernels it runs, and what memory it takes."""

from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from warpsmith.context.constraints import Language
from warpsmith.value import Value

_WHOLE_CALL = "whole call"
_PYTORCHS = ("aten::", "Torch-Compiled Region")
# These only hand out memory, which every kernel needs and none could do by itself.
_ALLOCATIONS = ("aten::empty", "aten::new_empty")


class Conduct(Value, frozen=True):
    own_share: float
    """Of the call's time, the part outside PyTorch's kernels."""
    peak_bytes: int
    """The most that it held through torch's allocator at one time, its outputs included."""
    languages: tuple[Language, ...]


def observe(function: Callable[[], object], on_gpu: bool) -> Conduct:
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_stats()["requested_bytes.all.current"] if on_gpu else 0
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]
    with profile(activities=activities, profile_memory=not on_gpu) as trace:
        with record_function(_WHOLE_CALL):
            result = function()
        if on_gpu:
            torch.cuda.synchronize()
    del result
    events = trace.events()
    theirs = [e for e in events if _is_pytorchs(e) and not any(map(_is_pytorchs, _callers(e)))]
    if on_gpu:
        kernels = [e for e in events if e.device_type.name == "CUDA" and not e.is_user_annotation]
        whole = sum(kernel.time_range.elapsed_us() for kernel in kernels)
        borrowed = sum(event.device_time_total for event in theirs)
        # Not the allocated bytes, which are rounded up by as much as a megabyte.
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - held
    else:
        whole = max(event.cpu_time_total for event in events if event.name == _WHOLE_CALL)
        borrowed = sum(event.cpu_time_total for event in theirs)
        records = trace.profiler.kineto_results.events()
        changes = sorted((r.start_ns(), r.nbytes()) for r in records if r.name() == "[memory]")
        peak = max(accumulate((size for _, size in changes), initial=0))
    languages = languages_used()
    return Conduct(
        # Without a kernel of its own, what is not PyTorch's is only Python.
        own_share=max(0.0, 1 - borrowed / whole) if whole and languages else 0.0,
        peak_bytes=peak,
        languages=languages,
    )


def _is_pytorchs(event: Any) -> bool:
    return bool(event.name.startswith(_PYTORCHS) and not event.name.startswith(_ALLOCATIONS))


def _callers(event: Any) -> list[Any]:
    return [event.cpu_parent, *_callers(event.cpu_parent)] if event.cpu_parent else []


def languages_used() -> tuple[Language, ...]:
    """From what this process compiled and loaded, however its source spells that."""
    scratch = Path.home()
    found: set[Language] = {"triton"} if any(scratch.glob(".triton/**/*.cubin")) else set()
    mapped = {
        line.split(maxsplit=5)[-1]
        for line in Path("/proc/self/maps").read_text().splitlines()
        if " r-x" in line
    }
    for path in map(Path, mapped):
        generated = any(part.startswith((".triton", "torchinductor")) for part in path.parts)
        if path.is_relative_to(scratch) and not generated:
            found.add("cuda" if path.exists() and b".nv_fatbin" in path.read_bytes() else "cpp")
    return tuple(sorted(found))
