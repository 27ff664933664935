"""Reads a Profile from the events of the profiler's Chrome trace. Times are in microseconds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from warpsmith.evaluators.naming import short_name
from warpsmith.evaluators.occupancy import Multiprocessor
from warpsmith.evaluators.profile import Kernel, Profile

Event = Mapping[str, Any]

WHOLE_CALL = "whole call"
COMPILED = "torch.compile"
OWN_CODE = "own code"
MAX_KERNELS = 32

_COMPILED_REGION = "Torch-Compiled Region"
# These only hand out memory, which every kernel needs and none could do by itself.
_ALLOCATIONS = ("aten::empty", "aten::new_empty")
_ON_THE_GPU = ("kernel", "gpu_memcpy", "gpu_memset")
_LINK = "External id"  # a launch has that of the innermost op that was running


def gpu_profile(
    events: Sequence[Event], multiprocessor: Multiprocessor, spills: Mapping[str, int]
) -> Profile:
    """`spills` has the bytes of the candidate's own kernels, by their demangled names."""
    ops = {event.get("args", {}).get(_LINK): _op(outer) for event, outer in _within_pytorch(events)}
    ops.pop(None, None)
    kernels = []
    for event in _in_order(events, _ON_THE_GPU):
        facts = event.get("args", {})
        op = ops.get(facts.get(_LINK), "")
        threads = math.prod(facts["block"]) if "block" in facts else None
        registers, shared = facts.get("registers per thread"), facts.get("shared memory")
        kernels.append(
            Kernel(
                name=short_name(event["name"]),
                op=op,
                time=event["dur"],
                blocks=math.prod(facts["grid"]) if "grid" in facts else None,
                threads=threads,
                registers=registers,
                shared_bytes=shared,
                spilled_bytes=None if op else spills.get(event["name"]),
                occupancy=threads
                and multiprocessor.occupancy(threads, registers or 0, shared or 0),
            )
        )
    return _summed(kernels)


def cpu_profile(events: Sequence[Event], has_own_code: bool) -> Profile:
    """Without native code of its own, what is not PyTorch's is only Python."""
    kernels = [
        Kernel(name=_op(event).removeprefix("aten::"), op=_op(event), time=event["dur"])
        for event, outer in _within_pytorch(events)
        if event is outer
    ]
    if has_own_code:
        whole = max(event["dur"] for event in events if event.get("name") == WHOLE_CALL)
        rest = max(0.0, whole - sum(kernel.time for kernel in kernels))
        kernels.append(Kernel(name=OWN_CODE, op="", time=rest))
    return _summed(kernels)


def _in_order(events: Iterable[Event], categories: Sequence[str]) -> list[Event]:
    """An op comes before those that it calls."""
    chosen = (each for each in events if each.get("ph") == "X" and each.get("cat") in categories)
    return sorted(chosen, key=lambda each: (each["ts"], -each["dur"]))


def _within_pytorch(events: Iterable[Event]) -> Iterator[tuple[Event, Event]]:
    """Each event that is or lies in an op of PyTorch's, with the outermost such op."""
    running: dict[object, Event] = {}
    for event in _in_order(events, ("cpu_op", "user_annotation")):
        outer = running.get(event["tid"])
        if outer and event["ts"] < outer["ts"] + outer["dur"]:
            yield event, outer
        elif _op(event):
            running[event["tid"]] = event
            yield event, event


def _op(event: Event) -> str:
    name: str = event["name"]
    if name.startswith(_COMPILED_REGION):
        return COMPILED
    return name if name.startswith("aten::") and not name.startswith(_ALLOCATIONS) else ""


def _summed(launches: Iterable[Kernel]) -> Profile:
    """Beyond the limit the shortest kernels are lumped together, so that shares stay true."""
    kernels = _by_name(launches)
    if len(kernels) <= MAX_KERNELS:
        return Profile(kernels=kernels)
    kept = set(sorted(kernels, key=lambda each: each.time)[2 - MAX_KERNELS :])
    rest = (
        Kernel(name="others", op=each.op and "others", time=each.time, launches=each.launches)
        for each in kernels
        if each not in kept
    )
    return Profile(kernels=(*(each for each in kernels if each in kept), *_by_name(rest)))


def _by_name(launches: Iterable[Kernel]) -> tuple[Kernel, ...]:
    """A kernel has the grid and the resources of its longest launch."""
    groups: dict[tuple[str, str], list[Kernel]] = defaultdict(list)
    for launch in launches:
        groups[launch.name, launch.op].append(launch)
    return tuple(
        max(group, key=lambda each: each.time).model_copy(
            update={
                "time": sum(each.time for each in group),
                "launches": sum(each.launches for each in group),
            }
        )
        for group in groups.values()
    )
