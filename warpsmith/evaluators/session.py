"""The judge's side of one sandboxed process that holds one candidate."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

import torch
from pydantic import TypeAdapter, ValidationError

from warpsmith.context.constraints import Language
from warpsmith.context.source import Problem
from warpsmith.errors import InfraError
from warpsmith.evaluators.arena import Arena, CudaArena, HostArena, view
from warpsmith.evaluators.case import Case
from warpsmith.evaluators.conduct import Conduct
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.evaluation import Failure, Timing, Verdict, during
from warpsmith.evaluators.memory import same_bits, wait_for
from warpsmith.evaluators.placing import POISON
from warpsmith.evaluators.profile import Profile
from warpsmith.evaluators.taming import tamed_profile, tamed_text
from warpsmith.kernels.candidate import Candidate, Config
from warpsmith.sandbox.channel import Message
from warpsmith.sandbox.sandbox import Child, ChildEnded

T = TypeVar("T")

SMALLEST_ARENA = 32 << 20
START_SECONDS = 120

_VERDICT_BY_CAUSE = {
    "time": Verdict.TIMEOUT,
    "memory": Verdict.OUT_OF_MEMORY,
    "processes": Verdict.REJECTED,
    "disk": Verdict.REJECTED,
    "garbled": Verdict.REJECTED,
    "exit": Verdict.CRASHED,
}
_REPORTABLE = [v for v in Verdict if v not in (Verdict.CORRECT, Verdict.INVALID_TASK)]
_CONFIGS = TypeAdapter(tuple[Config, ...])
_LANGUAGES = TypeAdapter(tuple[Language, ...])
_CONDUCT = TypeAdapter(Conduct)
_TIMING = TypeAdapter(Timing)
_FORGED = "it tampered with the messages to the judge"


class Session:
    def __init__(
        self,
        child: Child,
        device: Device,
        candidate: Candidate,
        start_seconds: float = START_SECONDS,
    ) -> None:
        self.candidate = candidate
        self.interpreted = False
        """Whether it launched Triton kernels on a CPU, which rules out timing."""
        self.configs: tuple[Config, ...] = ()
        self.is_exportable = True
        self._device = device
        self._child = child
        self._builds: set[str] = set()
        self._is_holding = False
        self._is_candidate = candidate.origin != "baseline"  # what the reference does is allowed
        self._arena: Arena | None = None
        self._inputs: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self.allow(start_seconds)
        try:
            self._ask("start", device=device.model_dump())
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

    def take_builds(self, packs: Sequence[str]) -> None:
        """Of two that hold the same file, the first counts."""
        for pack in packs:
            if pack and pack not in self._builds:
                self._ask("take_builds", builds=pack)
                self._builds.add(pack)

    def load(self, problem: Problem | None) -> None:
        reply = self._ask(
            "load", source=self.candidate.source, problem=problem and problem.model_dump()
        )
        self.configs = _parsed(_CONFIGS, reply.get("configs")) or ({},)
        self.is_exportable = reply.get("is_module") is not True

    def builds(self) -> str:
        """What it has compiled since it was last asked."""
        pack = str(self.ask_aside("builds").get("builds", ""))
        self._builds.add(pack)
        return pack

    def languages(self) -> tuple[Language, ...]:
        return _parsed(_LANGUAGES, self._ask("languages").get("languages"))

    @contextmanager
    def holding(self, case: Case) -> Iterator[None]:
        """Gives the sandbox the case's inputs. The buffers of a large one are freed afterwards."""
        was_holding, self._is_holding = self._is_holding, True
        try:
            self._bind(case)
            self._fill(case.inputs)
            yield
        finally:
            self._is_holding = was_holding
            if case.is_large and not was_holding and self.alive:
                with suppress(Failure):  # it shows again in the next request
                    self._ask("detach")
                self._release_arena()

    def verify(self, case: Case, config: Config) -> float:
        """Runs the case once, and gives the error as a share of the tolerance."""
        with self.holding(case):
            reply = self._ask_about(case, "call", config=config)
            self.interpreted = reply.get("interpreted") is True
            return self._check(case)

    def verify_guarded(self, case: Case, config: Config) -> None:
        with self.holding(case), during("With NaN in unwritten memory and around each tensor"):
            self._ask_about(case, "guarded_call", config=config)
            case.check(self._outputs)

    def verify_joined(self, case: Case, config: Config) -> None:
        if self._device.type == "cuda":
            with self.holding(case), during("Behind other work on the current stream"):
                self._ask_about(case, "joined_call", config=config)
                case.check(self._outputs)

    def verify_graph(self, captured: Case, replayed: Case, config: Config) -> None:
        with self.holding(captured):
            self.verify(captured, config)
            self._ask_about(captured, "capture", config=config)
            self._fill(replayed.inputs)
            self._ask_about(replayed, "replay")
            try:
                replayed.check(self._outputs)
            except Failure as failure:
                reason = f"Replayed in a CUDA graph: {failure.reason}"
                raise Failure(Verdict.REJECTED, reason) from None

    def observe(self, case: Case, config: Config) -> Conduct:
        with self.holding(case):
            self.verify(case, config)
            return _parsed(_CONDUCT, self._ask_about(case, "observe", config=config))

    def profile(self, config: Config) -> Profile:
        """Of the case that it is holding, and has already run."""
        return tamed_profile(self.ask_aside("profile", config=config))

    def count(self, case: Case, config: Config) -> None:
        """One call for Nsight Compute, after one that compiles."""
        with self.holding(case):
            self.verify(case, config)
            self._fill(case.inputs)
            self._ask_about(case, "counted_call", config=config)
            self._release_arena()

    def ask_aside(self, action: str, **arguments: Any) -> Message:
        """Outside any verdict and the candidate's time. A failure only ends the session."""
        if not self.alive:
            return {}
        left, self._seconds_left = self._seconds_left, self._allowed
        try:
            return self._ask(action, **arguments)
        except Failure:
            self.close()  # its CUDA context may be ruined
            return {}
        finally:
            self._seconds_left = left

    def frozen(self) -> AbstractContextManager[None]:
        return self._child.frozen()

    def last_outputs(self) -> list[torch.Tensor]:
        return [output.clone() for output in self._outputs]

    def time(self, case: Case, config: Config, calls: int, check: bool) -> Timing:
        with self.holding(case):
            reply = self._ask_about(
                case, "time", config=config, calls=calls, is_candidate=self._is_candidate
            )
            if check:
                with during("In a timed call"):
                    case.check(self._outputs)
        return _parsed(_TIMING, reply)

    def clock(
        self,
        case: Case,
        inputs: Sequence[torch.Tensor],
        into: Sequence[torch.Tensor],
        config: Config | None,
    ) -> float:
        """One call of the case that it is holding, on new inputs, by the judge's own clock.

        The clock runs from before the inputs can be seen until after the outputs are copied
        `into` the judge's memory, so no work can be done outside it. Without a configuration,
        it is the same round trip with no kernel.
        """
        wait_for(self._device.type)
        start = time.perf_counter_ns()
        self._fill(inputs, spoil_outputs=False)
        if config is None:
            self._ask_about(case, "echo")
        else:
            self._ask_about(case, "call", config=config)
        for kept, output in zip(into, self._outputs, strict=True):
            kept.copy_(output)
        wait_for(self._device.type)
        return (time.perf_counter_ns() - start) / 1000

    def close(self) -> None:
        try:
            self._child.close()
        finally:
            self._release_arena()

    def _bind(self, case: Case) -> None:
        binding = case.binding()
        if self._arena is None or self._arena.size < binding.arena_bytes:
            self._ask("detach")
            self._release_arena()
            kind = CudaArena if self._device.type == "cuda" else HostArena
            self._arena = arena = kind(max(binding.arena_bytes, SMALLEST_ARENA))
            self._ask("attach", arena.files, size=arena.size, handle=arena.handle)
        self._inputs = [view(self._arena, slot) for slot in binding.inputs]
        self._outputs = [view(self._arena, slot) for slot in binding.outputs]
        self._ask("bind", binding=binding.model_dump())

    def _release_arena(self) -> None:
        self._inputs, self._outputs = [], []
        if self._arena:
            self._arena.close()
        self._arena = None

    def _fill(self, inputs: Sequence[torch.Tensor], spoil_outputs: bool = True) -> None:
        for slot, x in zip(self._inputs, inputs, strict=True):
            slot.copy_(x)
        for slot in self._outputs if spoil_outputs else ():
            slot.reshape(-1).view(torch.uint8).fill_(POISON)
        wait_for(self._device.type)

    def _check(self, case: Case) -> float:
        self._ask_about(case, "return_inputs")
        for position, (now, before) in enumerate(zip(self._inputs, case.inputs, strict=True)):
            if position not in case.mutated and not same_bits(now, before):
                reason = f"it changed input {position}, which the reference does not"
                raise Failure(Verdict.REJECTED, reason).during(case.occasion)
        error = case.check(self._outputs)
        if self._is_candidate:
            self._ask_about(case, "check_side_effects")
        return error

    def _ask_about(self, case: Case, action: str, **arguments: Any) -> Message:
        with during(case.occasion):
            return self._ask(action, **arguments)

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
            raise Failure(_VERDICT_BY_CAUSE[ended.cause], tamed_text(reason)) from None
        self._seconds_left -= time.monotonic() - start
        if "verdict" not in reply:
            return reply
        if reply["verdict"] not in _REPORTABLE:
            raise Failure(Verdict.REJECTED, _FORGED)
        raise Failure(Verdict(reply["verdict"]), tamed_text(str(reply.get("reason"))))


def _parsed(kind: TypeAdapter[T], reply: object) -> T:
    try:
        return kind.validate_python(reply)
    except ValidationError:
        raise Failure(Verdict.REJECTED, _FORGED) from None
