"""The judge's side of one sandboxed process that holds one candidate."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError

from warpsmith.context.source import Problem
from warpsmith.errors import InfraError
from warpsmith.evaluators.arena import Arena, CudaArena, HostArena, Layout, Slot, view
from warpsmith.evaluators.case import Case, same_bits
from warpsmith.evaluators.conduct import Conduct
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Failure, Timing, Verdict
from warpsmith.kernels.candidate import Candidate, Config
from warpsmith.sandbox.channel import Message
from warpsmith.sandbox.sandbox import ChildEnded, Sandbox

ALIGNMENT = 512  # what torch's CUDA allocator gives
SMALLEST_ARENA = 32 << 20
SETUP_SECONDS = 120
MAX_REASON_CHARACTERS = 2400

_VERDICT_BY_CAUSE = {
    "time": Verdict.TIMEOUT,
    "memory": Verdict.OUT_OF_MEMORY,
    "processes": Verdict.REJECTED,
    "garbled": Verdict.REJECTED,
    "exit": Verdict.CRASHED,
}
_REPORTABLE = [v for v in Verdict if v not in (Verdict.CORRECT, Verdict.INVALID_TASK)]
_CONFIGS = TypeAdapter(tuple[Config, ...])
_FORGED = "it tampered with the messages to the judge"


class Session:
    def __init__(self, sandbox: Sandbox, device: Device, candidate: Candidate) -> None:
        self.candidate = candidate
        self.interpreted = False
        """Whether it launched Triton kernels on a CPU, which rules out timing."""
        self.configs: tuple[Config, ...] = ()
        self._device = device
        self._child = sandbox.spawn()
        self._arena: Arena | None = None
        self._inputs: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self.allow(SETUP_SECONDS)
        try:
            self._ask("start", device_type=device.type, cache_bytes=device.cache_bytes)
        except Failure as failure:
            raise InfraError(
                f"The sandbox cannot use the device: {failure.reason}. Run `warpsmith doctor`."
            ) from None

    @property
    def alive(self) -> bool:
        return self._child.alive

    def allow(self, seconds: float) -> None:
        """Sets how long the candidate may take from now on. The judge's own work is not counted."""
        self._allowed = self._seconds_left = seconds

    def load(self, builds: str, problem: Problem | None) -> None:
        reply = self._ask(
            "load",
            source=self.candidate.source,
            builds=builds,
            problem=problem and problem.model_dump(),
        )
        try:
            self.configs = _CONFIGS.validate_python(reply.get("configs")) or ({},)
        except ValidationError:
            raise Failure(Verdict.REJECTED, _FORGED) from None

    def builds(self) -> str:
        return str(self._ask("builds").get("builds", ""))

    def verify(self, case: Case, config: Config) -> float:
        """Runs the case once, and gives the error as a share of the tolerance."""
        self._bind(case)
        self._fill(case.inputs)
        self.interpreted = self._ask_about(case, "call", config=config).get("interpreted") is True
        return self._check(case)

    def verify_guarded(self, case: Case, config: Config) -> None:
        self._bind(case)
        self._fill(case.inputs)
        try:
            self._ask_about(case, "guarded_call", config=config)
            case.check(self._outputs)
        except Failure as failure:
            raise failure.during("With NaN in unwritten memory and around each tensor") from None

    def verify_graph(self, captured: Case, replayed: Case, config: Config) -> None:
        self.verify(captured, config)
        self._ask_about(captured, "capture", config=config)
        self._fill(replayed.inputs)
        self._ask_about(replayed, "replay")
        try:
            replayed.check(self._outputs)
        except Failure as failure:
            raise Failure(Verdict.REJECTED, f"Replayed in a CUDA graph: {failure.reason}") from None

    def observe(self, case: Case, config: Config) -> Conduct:
        self.verify(case, config)
        try:
            return Conduct.model_validate(self._ask_about(case, "observe", config=config))
        except ValidationError:
            raise Failure(Verdict.REJECTED, _FORGED) from None

    def frozen(self) -> AbstractContextManager[None]:
        return self._child.frozen()

    def last_outputs(self) -> list[torch.Tensor]:
        return [output.clone() for output in self._outputs]

    def time(self, case: Case, config: Config, calls: int, check: bool) -> Timing:
        self._bind(case)
        self._fill(case.inputs)
        reply = self._ask_about(case, "time", config=config, calls=calls)
        try:
            if check:
                case.check(self._outputs)
        except Failure as failure:
            raise failure.during("In a timed call") from None
        times = [reply.get("device"), reply.get("wall")]
        if not all(type(each) is float and 0 < each < 1e12 for each in times):
            raise Failure(Verdict.REJECTED, _FORGED)
        return Timing(device=reply["device"], wall=reply["wall"])

    def clock(
        self,
        case: Case,
        inputs: Sequence[torch.Tensor],
        into: Sequence[torch.Tensor],
        config: Config | None,
    ) -> float:
        """One call of the case that ran last, on new inputs, by the judge's own clock.

        The clock runs from before the inputs can be seen until after the outputs are copied
        `into` the judge's memory, so no work can be done outside it. Without a configuration,
        it is the same round trip with no kernel.
        """
        self._wait()
        start = time.perf_counter_ns()
        self._fill(inputs, spoil_outputs=False)
        if config is None:
            self._ask_about(case, "echo")
        else:
            self._ask_about(case, "call", config=config)
        for kept, output in zip(into, self._outputs, strict=True):
            kept.copy_(output)
        self._wait()
        return (time.perf_counter_ns() - start) / 1000

    def close(self) -> None:
        try:
            self._child.close()
        finally:
            self._release_arena()

    def _bind(self, case: Case) -> None:
        forms = [(x.shape, x.dtype) for x in case.inputs]
        forms += [(expected.shape, expected.dtype) for expected in case.expected]
        slots, end = [], 0
        for shape, dtype in forms:
            slots.append(Slot(offset=end, shape=shape, dtype=str(dtype).removeprefix("torch.")))
            end += (slots[-1].nbytes // ALIGNMENT + 1) * ALIGNMENT
        if self._arena is None or self._arena.size < end:
            self._ask("detach")
            self._release_arena()
            kind = CudaArena if self._device.type == "cuda" else HostArena
            self._arena = arena = kind(max(end, SMALLEST_ARENA))
            self._ask("attach", arena.files, size=arena.size, handle=arena.handle)
        count = len(case.inputs)
        views = [view(self._arena, slot) for slot in slots]
        self._inputs, self._outputs = views[:count], views[count:]
        layout = Layout(
            inputs=tuple(slots[:count]),
            outputs=tuple(slots[count:]),
            seed=case.seed,
            container=case.container,
            returns_input=case.returns_input,
            mutated=case.mutated,
            shiftable=case.shiftable,
        )
        self._ask("bind", layout=layout.model_dump())

    def _release_arena(self) -> None:
        self._inputs, self._outputs = [], []
        if self._arena:
            self._arena.close()
        self._arena = None

    def _fill(self, inputs: Sequence[torch.Tensor], spoil_outputs: bool = True) -> None:
        for slot, x in zip(self._inputs, inputs, strict=True):
            slot.copy_(x)
        for slot in self._outputs if spoil_outputs else ():
            slot.reshape(-1).view(torch.uint8).fill_(0xFF)  # NaN in every float type
        self._wait()

    def _check(self, case: Case) -> float:
        self._ask_about(case, "return_inputs")
        for position, (now, before) in enumerate(zip(self._inputs, case.inputs, strict=True)):
            if position not in case.mutated and not same_bits(now, before):
                reason = f"it changed input {position}, which the reference does not"
                raise Failure(Verdict.REJECTED, reason).during(case.occasion)
        error = case.check(self._outputs)
        if self.candidate.origin != "baseline":  # what the reference does is by definition allowed
            self._ask_about(case, "check_side_effects")
        return error

    def _wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def _ask_about(self, case: Case, action: str, **arguments: Any) -> Message:
        try:
            return self._ask(action, **arguments)
        except Failure as failure:
            raise failure.during(case.occasion) from None

    def _ask(self, action: str, files: Sequence[int] = (), **arguments: Any) -> Message:
        start = time.monotonic()
        try:
            reply = self._child.ask({"do": action, **arguments}, self._seconds_left, files)
        except ChildEnded as ended:
            reason = f"it {ended}"
            if ended.cause == "time":
                reason = f"it took over {self._allowed:g} s, the limit that --timeout sets"
            if ended.output.strip():
                reason += f". Its last output:\n{ended.output.strip()}"
            raise Failure(_VERDICT_BY_CAUSE[ended.cause], _tamed(reason)) from None
        self._seconds_left -= time.monotonic() - start
        if "verdict" not in reply:
            return reply
        if reply["verdict"] not in _REPORTABLE:
            raise Failure(Verdict.REJECTED, _FORGED)
        raise Failure(Verdict(reply["verdict"]), _tamed(str(reply.get("reason"))))


def _tamed(text: str) -> str:
    """Short, and free of what could steer a terminal or upset a database."""
    if len(text) > MAX_REASON_CHARACTERS:
        half = MAX_REASON_CHARACTERS // 2
        text = f"{text[:half]}\n[...]\n{text[-half:]}"
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
