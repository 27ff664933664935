"""Runs one candidate inside a sandbox. The judge believes nothing that this process says."""

import inspect
import json
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import triton

from warpsmith.context.module import load_module
from warpsmith.context.problem import Solution
from warpsmith.context.source import Problem
from warpsmith.evaluators.arena import Arena, CudaArena, HostArena, Layout, view
from warpsmith.evaluators.builds import pack_builds, unpack_builds
from warpsmith.evaluators.conduct import observe
from warpsmith.evaluators.diagnosis import FILENAME, diagnose
from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.guards import Guards
from warpsmith.evaluators.interpreter import Interpreter
from warpsmith.evaluators.outputs import HeldOutputs, checked_form
from warpsmith.evaluators.settings import Settings
from warpsmith.evaluators.stopwatch import Stopwatch
from warpsmith.kernels.catalog import headers
from warpsmith.kernels.toolchain import Toolchain
from warpsmith.sandbox.channel import Channel, Message

MAX_CONFIGS = 256


class Runner:
    """Each public method answers the message of that name."""

    def __init__(self, channel: Channel) -> None:
        self.source = ""
        self._channel = channel
        self._arena: Arena | None = None
        self._interpreter: Interpreter | None = None
        self._stopwatch: Stopwatch | None = None
        self._run: Callable[..., Any]
        self._shared: list[torch.Tensor] = []
        self._inputs: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self._last: list[torch.Tensor] = []
        self._held = HeldOutputs()

    def start(self, device_type: str, cache_bytes: int) -> Message:
        self._device_type, self._cache_bytes = device_type, cache_bytes
        self._toolchain = Toolchain(headers())
        torch.set_grad_enabled(False)
        if device_type == "cuda":
            torch.cuda.synchronize()
        else:
            self._interpreter = Interpreter()
        # A candidate that imported warpsmith would pass here and fail once it is exported.
        for name in [name for name in sys.modules if name.partition(".")[0] == "warpsmith"]:
            sys.modules[name] = None  # type: ignore[assignment]
        self._settings = Settings()
        return {}

    def load(self, source: str, builds: str, problem: Message | None) -> Message:
        self.source = source
        unpack_builds(builds)
        names = vars(load_module(source, FILENAME))
        if "build" in names:
            names["build"](self._toolchain)
        if problem and problem["text"] and "ModelNew" in names:
            self._run = Solution(names["ModelNew"], Problem(**problem))
            return {"configs": [{}]}
        if not callable(names.get("run")):
            wanted = "neither ModelNew nor" if problem and problem["text"] else "no function"
            raise Failure(Verdict.BUILD_ERROR, f"the file defines {wanted} run()")
        self._run = names["run"]
        configs = _checked_configs(names.get("CONFIGS", [{}]))
        if problem and problem["scalars"]:
            wanted_names = inspect.signature(self._run).parameters
            scalars = {name: x for name, x in problem["scalars"].items() if name in wanted_names}
            configs = [config | scalars for config in configs]
        return {"configs": configs}

    def builds(self) -> Message:
        return {"builds": pack_builds()}

    def detach(self) -> Message:
        self._shared, self._inputs, self._outputs, self._last = [], [], [], []
        if self._arena:
            self._arena.close()
        self._arena = None
        return {}

    def attach(self, size: int, handle: str) -> Message:
        self._arena = (
            CudaArena(size, handle) if handle else HostArena(size, self._channel.files.pop())
        )
        return {}

    def bind(self, layout: Message) -> Message:
        assert self._arena is not None
        self._layout = Layout(**layout)
        self._inputs, self._last = [], []
        self._shared = [view(self._arena, slot) for slot in self._layout.inputs]
        # Kernels run on ordinary tensors: an H100 streams 1 GB of IPC memory a fifth slower.
        self._inputs = [torch.empty_like(slot) for slot in self._shared]
        self._outputs = [view(self._arena, slot) for slot in self._layout.outputs]
        if isinstance(self._run, Solution):
            self._run.construct(self._layout.seed, self._device_type)
        return {}

    def call(self, config: Message) -> Message:
        self._last = []
        self._take_inputs()
        self._hand_over(self._results(self._run(*self._inputs, **config), self._inputs))
        return {"interpreted": bool(self._interpreter and self._interpreter.was_used)}

    def echo(self) -> Message:
        """A call without the kernel, which shows the judge what a round trip costs."""
        self._take_inputs()
        self._hand_over(self._last)
        return {}

    def guarded_call(self, config: Message) -> Message:
        guards = Guards()
        self._last = []
        self._held.clear()
        self._inputs = [
            guards.guard(x, f"input {n}", copy=True) for n, x in enumerate(self._shared)
        ]
        try:
            # Dynamo would give up on a frame that it meets under a dispatch mode, and for good.
            with torch.compiler.set_stance("force_eager"), guards:
                result = self._run(*self._inputs, **config)
        except (RuntimeError, AssertionError):
            # Not all of PyTorch works under a dispatch mode. The inputs keep their zones.
            self._take_inputs()
            result = self._run(*self._inputs, **config)
        self._hand_over(self._results(result, self._inputs))
        guards.check()
        return {}

    def time(self, config: Message, calls: int) -> Message:
        """One call, at random, gets the judge's inputs. The others get them shifted along."""
        self._stopwatch = self._stopwatch or Stopwatch(self._device_type, self._cache_bytes)
        chosen = random.SystemRandom().randrange(calls)
        result, kept, keeps = None, [], False

        def before(number: int | None) -> None:
            nonlocal result, kept, keeps
            if keeps:
                kept = [x.clone() for x in self._results(result, self._inputs)]
            result, keeps = None, number == chosen
            self._shift_inputs(fresh=not keeps)

        def once() -> None:
            nonlocal result
            result = self._run(*self._inputs, **config)

        self._last = []
        self._held.clear()
        timing = self._stopwatch.time(once, calls, before)
        before(None)
        self._hand_over(kept)
        return timing.model_dump()

    def capture(self, config: Message) -> Message:
        self._graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(self._graph):
                self._captured = self._results(self._run(*self._inputs, **config), self._inputs)
        except RuntimeError as error:
            cause = str(error.__context__ or error).partition("\n")[0]
            raise Failure(
                Verdict.REJECTED, f"it cannot be captured in a CUDA graph: {cause}"
            ) from None
        return {}

    def replay(self) -> Message:
        self._take_inputs()
        self._graph.replay()
        self._hand_over(self._captured)
        return {}

    def observe(self, config: Message) -> Message:
        self._take_inputs()
        on_gpu = self._device_type == "cuda"
        return observe(lambda: self._run(*self._inputs, **config), on_gpu).model_dump()

    def return_inputs(self) -> Message:
        self._copy(self._shared, self._inputs)
        return {}

    def check_side_effects(self) -> Message:
        self._settings.check()
        if not self._layout.returns_input:
            self._held.add(self._last[: len(self._last) - len(self._layout.mutated)], self._inputs)
        return {}

    def _results(self, result: Any, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        mutated = [inputs[position] for position in self._layout.mutated]
        slots = self._outputs[: len(self._outputs) - len(mutated)]
        return checked_form(result, self._layout.container, slots) + mutated

    def _take_inputs(self) -> None:
        self._copy(self._inputs, self._shared)

    def _shift_inputs(self, fresh: bool) -> None:
        for position, (ours, theirs) in enumerate(zip(self._inputs, self._shared, strict=True)):
            ours, theirs, size = ours.view(-1), theirs.view(-1), ours.numel()
            shift = random.randrange(1, size) if fresh and size > 1 else 0
            if position not in self._layout.shiftable or not shift:
                ours.copy_(theirs)
            else:
                ours[:shift].copy_(theirs[-shift:])
                ours[shift:].copy_(theirs[:-shift])

    def _hand_over(self, results: list[torch.Tensor]) -> None:
        self._wait()  # for every stream, not only the current one
        self._last = results
        self._copy(self._outputs, results)

    def _copy(self, targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)
        self._wait()

    def _wait(self) -> None:
        if self._device_type == "cuda":
            torch.cuda.synchronize()


def _checked_configs(configs: Any) -> Any:
    with suppress(TypeError, ValueError):
        if 0 < len(configs) <= MAX_CONFIGS and all(isinstance(c, dict) for c in configs):
            return json.loads(json.dumps(list(configs), allow_nan=False))
    raise Failure(
        Verdict.BUILD_ERROR,
        f"CONFIGS must be a list of 1 to {MAX_CONFIGS} dicts of numbers, strings and booleans, "
        "each of them keyword arguments for run()",
    )


def preload() -> None:
    """Work that every child would repeat. Nothing here may touch CUDA or start a thread."""
    import torch._dynamo
    import torch._inductor  # noqa: F401  (without these, the profiler's first use takes 4 s)

    triton.runtime.cache.triton_key()  # hashes Triton's own libraries


def main(channel: Channel) -> None:
    runner = Runner(channel)
    while True:
        message = channel.receive()
        name = message.pop("do")
        try:
            reply = getattr(runner, name)(**message)
        except BaseException as error:
            failure = diagnose(error, runner.source, loading=name in ("load", "bind"))
            reply = {"verdict": failure.verdict, "reason": failure.reason}
        channel.send(reply)
