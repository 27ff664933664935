"""Runs one candidate inside a sandbox. The judge believes nothing that this process says."""

import os
import random
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
import triton

from warpsmith.context.layout import conformed
from warpsmith.context.problem import Solution
from warpsmith.context.source import Problem
from warpsmith.evaluators.arena import Arena, CudaArena, HostArena, view
from warpsmith.evaluators.binding import Binding
from warpsmith.evaluators.builds import Builds
from warpsmith.evaluators.conduct import observe
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.diagnosis import diagnose
from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.guards import Guards, check_gaps
from warpsmith.evaluators.interpreter import Interpreter
from warpsmith.evaluators.loaded import languages_used
from warpsmith.evaluators.memory import wait_for
from warpsmith.evaluators.outputs import EarlierOutputs, checked_form
from warpsmith.evaluators.placing import allocate, write, write_varied
from warpsmith.evaluators.program import Loader
from warpsmith.evaluators.recording import Recording
from warpsmith.evaluators.settings import Settings
from warpsmith.evaluators.stopwatch import PROFILER_ATTEMPTS, Stopwatch
from warpsmith.evaluators.streams import check_joined
from warpsmith.evaluators.trace import spin
from warpsmith.sandbox.channel import Channel, ChannelClosed, Message

_REFUSED = object()


class Runner:
    """Each public method answers the message of that name."""

    def __init__(self, channel: Channel) -> None:
        self.source = ""
        self._channel = channel
        self._arena: Arena | None = None
        self._interpreter: Interpreter | None = None
        self._builds = Builds()
        self._run: Callable[..., Any]
        self._shared: list[torch.Tensor] = []
        self._inputs: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self._last: list[torch.Tensor] = []
        self._earlier = EarlierOutputs()

    def start(self, device: Message) -> Message:
        self._device = Device(**device)
        torch.set_grad_enabled(False)
        wait_for(self._device.type)  # an unusable GPU fails here, before the candidate is loaded
        if self._device.type == "cpu":
            self._interpreter = Interpreter()
        self._loader = Loader(self._device.capability)
        self._settings = Settings()
        return {}

    def take_builds(self, builds: str) -> Message:
        self._builds.unpack(builds)
        return {}

    def load(self, source: str, problem: Message | None) -> Message:
        self.source = source
        program = self._loader.load(source, Problem(**problem) if problem else None)
        self._run = program.run
        return {"configs": program.configs, "is_module": isinstance(program.run, Solution)}

    def languages(self) -> Message:
        return {"languages": languages_used()}

    def builds(self) -> Message:
        return {"builds": self._builds.pack()}

    def detach(self) -> Message:
        self._shared, self._inputs, self._outputs, self._last = [], [], [], []
        if self._arena:
            self._arena.close()
        self._arena = None
        torch.cuda.empty_cache()
        return {}

    def attach(self, size: int, handle: str) -> Message:
        self._arena = (
            CudaArena(size, handle) if handle else HostArena(size, self._channel.files.pop())
        )
        return {}

    def bind(self, binding: Message) -> Message:
        assert self._arena is not None
        self._binding = Binding(**binding)
        self._inputs, self._last = [], []
        self._shared = [view(self._arena, slot) for slot in self._binding.inputs]
        # Kernels run on ordinary tensors: an H100 streams 1 GB of IPC memory a fifth slower.
        self._inputs = [allocate(slot, self._device.type) for slot in self._binding.inputs]
        self._outputs = [view(self._arena, slot) for slot in self._binding.outputs]
        if isinstance(self._run, Solution):
            self._run.construct(self._binding.seed, self._device.type)
        return {}

    def call(self, config: Message) -> Message:
        self._last = []
        self._take_inputs()
        self._hand_over(self._results(self._call(config)))
        return {"interpreted": bool(self._interpreter and self._interpreter.was_used)}

    def echo(self) -> Message:
        """A call without the kernel, which shows the judge what a round trip costs."""
        self._take_inputs()
        self._hand_over(self._last)
        return {}

    def guarded_call(self, config: Message) -> Message:
        guards = Guards()
        self._last = []
        self._take_inputs()
        self._inputs = [
            guards.guard(x, f"input {n}", copy=True) for n, x in enumerate(self._inputs)
        ]
        try:
            # Dynamo would give up on a frame that it meets under a dispatch mode, and for good.
            with torch.compiler.set_stance("force_eager"), guards:
                result = self._call(config)
        except (RuntimeError, AssertionError):
            result = _REFUSED
        if result is _REFUSED:
            # Not all of PyTorch works under a dispatch mode. The inputs keep their zones.
            guards.sweep()
            self._take_inputs()
            result = self._call(config)
        self._hand_over(self._results(result))
        guards.check()
        for position, x in enumerate(self._inputs):
            check_gaps(x, f"input {position}")
        return {}

    def joined_call(self, config: Message) -> Message:
        """The inputs arrive late, so a stream that does not wait for them reads zeros."""

        def late_call() -> None:
            for pair in zip(self._inputs, self._shared, strict=True):
                write(*pair)
            self._last = self._results(self._call(config))

        self._last = []
        for x in self._inputs:
            x.zero_()
        check_joined(late_call)
        self._hand_over(self._last)
        return {}

    def time(self, config: Message, calls: int, is_candidate: bool) -> Message:
        """One call, at random, gets the judge's inputs. The others get them varied."""
        chosen = random.SystemRandom().randrange(calls)
        result, has_run, is_chosen = None, False, False

        def before(number: int | None) -> None:
            nonlocal result, has_run, is_chosen
            if has_run and is_candidate:
                self._earlier.watch(self._own(self._results(result)))
            if is_chosen:
                self._copy(self._outputs, self._results(result))
            result, has_run, is_chosen = None, False, number == chosen
            for x, source, variation in zip(
                self._inputs, self._shared, self._binding.variations, strict=True
            ):
                write_varied(x, source, "none" if is_chosen else variation)

        def once() -> None:
            nonlocal result, has_run
            result, has_run = self._call(config), True

        self._last = []
        timing = self._stopwatch.time(once, calls, before, self._binding.objective)
        before(None)
        wait_for(self._device.type)
        return timing.model_dump()

    def profile(self, config: Message) -> Message:
        """With cold caches, like a timed call."""
        on_gpu = self._device.type == "cuda"
        self._last = []
        for _ in range(PROFILER_ATTEMPTS if on_gpu else 1):  # it loses records now and then
            self._take_inputs()
            self._stopwatch.evict()
            wait_for(self._device.type)
            profile = Recording(lambda: self._call(config), on_gpu).profile()
            if profile and profile.kernels:
                return profile.model_dump()
        return {}

    def counted_call(self, config: Message) -> Message:
        """For Nsight Compute. It saves all memory between replays, so the arena goes first."""
        self._take_inputs()
        inputs = self._inputs
        self.detach()
        self._inputs = inputs
        with torch.cuda.profiler.profile():
            spin(0)  # marks where a call starts in the report
            self._call(config)
            wait_for(self._device.type)
        return self.detach()

    def capture(self, config: Message) -> Message:
        self._graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(self._graph):
                self._captured = self._results(self._call(config))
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
        on_gpu = self._device.type == "cuda"
        return observe(lambda: self._call(config), on_gpu).model_dump()

    def return_inputs(self) -> Message:
        self._copy(self._shared, self._inputs)
        return {}

    def check_side_effects(self) -> Message:
        self._settings.check()
        self._earlier.add(self._own(self._last), self._inputs)
        return {}

    @cached_property
    def _stopwatch(self) -> Stopwatch:
        return Stopwatch(self._device.type, self._device.cache_bytes)

    def _call(self, config: Message) -> Any:
        return conformed(self._run(*self._inputs, **config), self._binding.contiguous)

    def _own(self, results: list[torch.Tensor]) -> list[torch.Tensor]:
        """Those for which the reference returns memory of its own."""
        pairs = zip(results, self._binding.returns_input, strict=False)
        return [output for output, is_input in pairs if not is_input]

    def _results(self, result: Any) -> list[torch.Tensor]:
        mutated = [self._inputs[position] for position in self._binding.mutated]
        slots = self._outputs[: len(self._outputs) - len(mutated)]
        return checked_form(result, self._binding.container, slots) + mutated

    def _take_inputs(self) -> None:
        self._copy(self._inputs, self._shared)

    def _hand_over(self, results: list[torch.Tensor]) -> None:
        wait_for(self._device.type)
        self._last = results
        self._copy(self._outputs, results)

    def _copy(self, targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for target, source in zip(targets, sources, strict=True):
            write(target, source)
        wait_for(self._device.type)


def preload() -> None:
    """Work that every child would repeat. Nothing here may touch CUDA or start a thread."""
    import torch._dynamo
    import torch._inductor  # noqa: F401  (without these, the profiler's first use takes 4 s)

    triton.runtime.cache.triton_key()  # hashes Triton's own libraries


def main(channel: Channel) -> None:
    serve(Runner(channel), channel)


def serve(runner: Runner, channel: Channel) -> None:
    while True:
        message = channel.receive()
        name = message.pop("do")
        try:
            reply = getattr(runner, name)(**message)
        except BaseException as error:
            failure = diagnose(error, runner.source, loading=name in ("load", "bind"))
            reply = {"verdict": failure.verdict, "reason": failure.reason}
        channel.send(reply)


if __name__ == "__main__":
    # Under a tool, whose report must not be crowded out of the output's end.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    sys.stdout = sys.stderr
    with suppress(ChannelClosed):
        main(Channel(socket.socket(fileno=int(sys.argv[1]))))
