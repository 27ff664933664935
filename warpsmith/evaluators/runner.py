"""Runs one candidate inside a sandbox. The judge believes nothing that this process says."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import triton
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources, PTXASError

from warpsmith.context.module import load_module
from warpsmith.context.text import failing_line, summary
from warpsmith.evaluators.arena import Arena, CudaArena, HostArena, Slot, view
from warpsmith.evaluators.builds import pack_builds, unpack_builds
from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.evaluators.interpreter import Interpreter
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.stopwatch import ProfilerFailed, Stopwatch
from warpsmith.kernels.catalog import headers
from warpsmith.kernels.compilers import CompilerNotFound
from warpsmith.kernels.toolchain import CompileError, NeedsGpu, Toolchain
from warpsmith.sandbox.channel import Channel, Message

FILENAME = "candidate.py"
MAX_CONFIGS = 256


class Runner:
    """Each public method answers the message of that name."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._arena: Arena | None = None
        self._interpreter: Interpreter | None = None
        self._stopwatch: Stopwatch | None = None
        self._run: Callable[..., Any]
        self._shared: list[torch.Tensor] = []
        self._inputs: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self._last: list[torch.Tensor] = []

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
        return {}

    def load(self, source: str, builds: str) -> Message:
        unpack_builds(builds)
        names = vars(load_module(source, FILENAME))
        if not callable(names.get("run")):
            raise Failure(Verdict.BUILD_ERROR, "the file defines no function run()")
        if "build" in names:
            names["build"](self._toolchain)
        self._run = names["run"]
        return {"configs": _checked_configs(names.get("CONFIGS", [{}]))}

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

    def bind(self, inputs: list[Message], outputs: list[Message], container: str) -> Message:
        assert self._arena is not None
        self._inputs, self._last = [], []
        self._shared = [view(self._arena, Slot(**slot)) for slot in inputs]
        # Kernels run on ordinary tensors: an H100 streams 1 GB of IPC memory a fifth slower.
        self._inputs = [torch.empty_like(slot) for slot in self._shared]
        self._outputs = [view(self._arena, Slot(**slot)) for slot in outputs]
        self._container = container
        return {}

    def call(self, config: Message) -> Message:
        self._last = []
        self._take_inputs()
        self._last = self._checked_form(self._run(*self._inputs, **config))
        self._hand_over_outputs()
        return {"interpreted": bool(self._interpreter and self._interpreter.was_used)}

    def echo(self) -> Message:
        """A call without the kernel, which shows the judge what a round trip costs."""
        self._take_inputs()
        self._hand_over_outputs()
        return {}

    def time(self, config: Message, calls: int) -> Message:
        self._stopwatch = self._stopwatch or Stopwatch(self._device_type, self._cache_bytes)
        result: Any = None

        def once() -> None:
            nonlocal result
            result = None  # frees the last output first, as a caller in a loop would
            result = self._run(*self._inputs, **config)

        self._last = []
        self._take_inputs()
        timing = self._stopwatch.time(once, calls)
        self._last = self._checked_form(result)
        self._hand_over_outputs()
        return timing.model_dump()

    def return_inputs(self) -> Message:
        self._copy(self._shared, self._inputs)
        return {}

    def _take_inputs(self) -> None:
        self._copy(self._inputs, self._shared)

    def _hand_over_outputs(self) -> None:
        self._wait()  # for every stream, not only the current one
        self._copy(self._outputs, self._last)

    def _copy(self, targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)
        self._wait()

    def _wait(self) -> None:
        if self._device_type == "cuda":
            torch.cuda.synchronize()

    def _checked_form(self, result: Any) -> list[torch.Tensor]:
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        if type(result).__name__ != self._container or len(outputs) != len(self._outputs):
            wanted = self._container
            wanted += f" of {len(self._outputs)} tensors" if wanted != "Tensor" else ""
            got = type(result).__name__
            got += f" of {len(outputs)}" if isinstance(result, tuple | list) else ""
            raise Failure(Verdict.INCORRECT, f"run() must return a {wanted}, not a {got}")
        for output, slot in zip(outputs, self._outputs, strict=True):
            if type(output) is not torch.Tensor:
                raise Failure(Verdict.INCORRECT, f"an output is a {type(output).__name__}")
            if _form(output) != _form(slot):
                raise Failure(
                    Verdict.INCORRECT, f"an output is {_form(output)}, and must be {_form(slot)}"
                )
        return outputs


def _form(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)} on {tensor.device.type}"


def _checked_configs(configs: Any) -> Any:
    with suppress(TypeError, ValueError):
        if 0 < len(configs) <= MAX_CONFIGS and all(isinstance(c, dict) for c in configs):
            return json.loads(json.dumps(list(configs), allow_nan=False))
    raise Failure(
        Verdict.BUILD_ERROR,
        f"CONFIGS must be a list of 1 to {MAX_CONFIGS} dicts of numbers, strings and booleans, "
        "each of them keyword arguments for run()",
    )


def _as_failure(error: BaseException, loading: bool) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, ImportError) and (error.name or "").startswith("warpsmith"):
        return Failure(Verdict.REJECTED, "it imports warpsmith, which an exported file must not")
    reason = f"{failing_line(error, FILENAME)}: {summary(error)}"
    if isinstance(error, CompilerNotFound | ProfilerFailed):
        return Failure(Verdict.INFRA_ERROR, str(error))
    if isinstance(error, NeedsGpu):
        return Failure(Verdict.REJECTED, f"{error}. It builds, and needs --device cuda to run")
    if is_out_of_memory(error):
        return Failure(Verdict.OUT_OF_MEMORY, reason)
    if isinstance(error, CompilationError):
        while isinstance(error.__cause__, CompilationError):  # the innermost names the mistake
            error = error.__cause__
            reason = f"{reason.partition(': ')[0]}: {summary(error)}"
        return Failure(Verdict.BUILD_ERROR, reason)
    building = loading or isinstance(error, CompileError | OutOfResources | PTXASError)
    return Failure(Verdict.BUILD_ERROR if building else Verdict.CRASHED, reason)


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
            failure = _as_failure(error, loading=name == "load")
            reply = {"verdict": failure.verdict, "reason": failure.reason}
        channel.send(reply)
