"""One context with one release or none, which answers requests."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch

from warpsmith.context.axes import Sizes
from warpsmith.context.context import label
from warpsmith.context.module import load_module
from warpsmith.context.source import ContextSource
from warpsmith.context.text import summary
from warpsmith.errors import Overloaded
from warpsmith.evaluators.memory import is_out_of_memory
from warpsmith.evaluators.placing import placed
from warpsmith.serving.access import Refusal
from warpsmith.serving.op_endpoint.compiling import NotCompiled, without_compiling
from warpsmith.serving.op_endpoint.domain import CPU, Domain
from warpsmith.serving.op_endpoint.limits import Limited, Limits
from warpsmith.serving.op_endpoint.tensors import read_inputs, reply_tensors
from warpsmith.shipping.dispatch import Dispatcher, Rule
from warpsmith.shipping.export import dispatcher_of
from warpsmith.storage.records import Release

Tensors = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Surroundings:
    device: torch.device
    limits: Limits
    note: Callable[[str], None]
    compiler: Executor
    """Where all that compiles is done."""


@dataclass(frozen=True)
class Answer:
    body: bytes
    release: int | None
    kernel: str | None
    reason: str = ""
    """Why PyTorch answered, if it did."""


class Op:
    def __init__(self, source: ContextSource, surroundings: Surroundings) -> None:
        """PyTorch answers, until it is given a release."""
        self.source, self.context = source, source.load()
        self.release: Release | None = None
        self._surroundings = surroundings
        self._domain = Domain(self.context, surroundings.limits)
        module = load_module(source.reference, f"{source.function}_reference.py")
        self._reference: Callable[..., Any] = vars(module)[source.function]
        self._dispatcher: Dispatcher | None = None
        self._late_warmup: Future[Any] | None = None

    @classmethod
    def warmed_up(cls, release: Release, surroundings: Surroundings) -> "Op":
        """Without torch.compile, which changes flags that all threads read while it works."""
        op, dispatcher = cls(release.context, surroundings), dispatcher_of(release)
        dispatcher.recovers = False  # it would hide who answered, and evade the limits
        with torch.no_grad():
            dispatcher.warmup()
            for route in (route for route in release.routes if route.entry):
                op._domain.prepare(route.workload.sizes)
        if surroundings.device.type == "cuda":
            torch.cuda.synchronize()
        op.release, op._dispatcher = release, dispatcher
        return op

    @property
    def number(self) -> int | None:
        return self.release.number if self.release else None

    @torch.no_grad()
    def answer(self, body: bytes) -> Answer:
        inputs, sizes = read_inputs(body, self.context)
        doubt = self._domain.check(inputs, sizes)
        # A CPU reports a bad index as an error. On a GPU it would ruin the CUDA context.
        device = CPU if doubt and doubt.is_of_integers else self._surroundings.device
        try:
            if not self._dispatcher:
                outcome: Answer | str = "No release is live."
            else:
                outcome = doubt.reason if doubt else self._by_a_kernel(inputs, sizes)
            if isinstance(outcome, Answer):
                return outcome
            return Answer(self._by_pytorch(inputs, device), self.number, None, outcome)
        except Refusal:
            raise
        except Exception as error:  # of the reference's, which may be anything
            if is_out_of_memory(error):
                raise Overloaded(
                    "The device has no memory left for these inputs. "
                    "Send smaller ones, or try again later."
                ) from error
            raise Refusal(
                f"The reference fails on these inputs, at {label(sizes)}. Send ones that it "
                f"takes. {summary(error)}"
            ) from error

    def _by_a_kernel(self, inputs: Tensors, sizes: Sizes) -> Answer | str:
        """Or else why not. The request's tensors stay as they are, for PyTorch to take."""
        assert self._dispatcher
        copies = self._placed(inputs, self._surroundings.device)
        if not (rule := self._dispatcher.choose(copies)):
            return f"The release has no kernel for {label(sizes)}."
        try:
            with without_compiling():
                result = self._dispatcher.follow(rule, copies)
            tensors = self._reply(result, copies)
        except NotCompiled:
            self._warm_up_later(rule, inputs)
            return f"The kernel is not yet compiled for {label(sizes)}."
        except Exception as error:  # of a kernel's, which may be anything
            self._surroundings.note(f"{rule.kernel} failed at {label(sizes)}: {summary(error)}")
            return f"The kernel failed with {type(error).__name__}."
        return Answer(safetensors.torch.save(tensors), self.number, rule.kernel)

    def _by_pytorch(self, inputs: Tensors, device: torch.device) -> bytes:
        copies = self._placed(inputs, device)
        with Limited(self._surroundings.limits):
            tensors = self._reply(self._reference(*copies), copies)
        return safetensors.torch.save(tensors)

    def _warm_up_later(self, rule: Rule, inputs: Tensors) -> None:
        """One at a time, since each holds on to a request's tensors."""

        @torch.no_grad()
        def warm_up() -> None:
            assert self._dispatcher
            self._dispatcher.follow(rule, self._placed(inputs, self._surroundings.device))

        if not self._late_warmup or self._late_warmup.done():
            self._late_warmup = self._surroundings.compiler.submit(warm_up)

    def _placed(self, inputs: Tensors, device: torch.device) -> list[torch.Tensor]:
        """Aligned, and laid out as in the warm-up."""
        layouts = self.context.timed_layouts
        return [placed(x.to(device), layouts[name]) for name, x in inputs.items()]

    def _reply(self, result: Any, copies: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        names = list(self.context.inputs)
        return reply_tensors(result, {names[n]: copies[n] for n in self.context.mutated})
