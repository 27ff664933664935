"""One run of a model: its calls to PyTorch, and the module and function that made each."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import nn

from warpsmith.tracing.recorder import Call, Recorder, Seen

_OURS = (torch.__path__[0], __file__, inspect.getfile(Recorder), inspect.getfile(contextmanager))


@dataclass(eq=False)
class Span:
    """One call of a module."""

    path: str
    kind: str
    start: int
    end: int = 0
    children: list["Span"] = field(default_factory=list)


@dataclass(frozen=True)
class Origin:
    helper: tuple[str, int] | None
    """The function that forward() had called, and from where."""
    variables: dict[Seen, str]


@dataclass(frozen=True)
class Outline:
    calls: list[Call]
    origins: list[Origin]
    root: Span
    weights: dict[int, str]
    """The path of each, by its memory."""
    kept: set[Seen]
    """What outlived the run."""


def outline_of(model: nn.Module, call: Callable[[], Any]) -> Outline:
    origins: dict[int, Origin] = {}
    stack = [root := Span("", type(model).__name__, 0)]

    @contextmanager
    def around(place: int) -> Iterator[None]:
        origins[place] = _origin(inspect.currentframe(), recorder)
        yield

    def enter(path: str, module: nn.Module) -> None:
        stack[-1].children.append(span := Span(path, type(module).__name__, len(recorder.calls)))
        stack.append(span)

    def leave(*_: Any) -> None:
        stack.pop().end = len(recorder.calls)

    recorder = Recorder(samples=True, around=around)
    with ExitStack() as hooks:
        for path, module in model.named_modules():
            if path and not isinstance(module, torch.jit.ScriptModule):  # those take no hooks
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda m, _, p=path: enter(p, m))
                )
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        with recorder:
            result = call()
    root.end, kept = len(recorder.calls), recorder.alive()
    del result
    held = (*model.named_parameters(), *model.named_buffers())
    weights = {recorder.memory_of(x): path for path, x in reversed(held)}
    noted = [origins.get(n, Origin(None, {})) for n in range(root.end)]
    return Outline(recorder.calls, noted, root, weights, kept)


def _origin(frame: FrameType | None, recorder: Recorder) -> Origin:
    frames = []
    while frame and frame.f_code.co_name != "forward":
        if not frame.f_code.co_filename.startswith(_OURS):
            frames.append(frame)
        frame = frame.f_back
    if frame is None:
        return Origin(None, {})
    helper = next((f for f in reversed(frames) if f.f_code.co_name.isidentifier()), None)
    variables = {
        seen: name
        for name, value in reversed(list((helper or frame).f_locals.items()))
        if isinstance(value, torch.Tensor) and (seen := recorder.known(value))
    }
    return Origin(helper and (helper.f_code.co_name, frame.f_lasti), variables)
