"""From a model's name or file to a folder of contexts."""

import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import torch

from warpsmith.context.capture import Capture
from warpsmith.context.context import label
from warpsmith.context.tensor import dtype_named
from warpsmith.context.text import summary
from warpsmith.context.variant import activation_dtype
from warpsmith.errors import BadInput, CannotTrace, WarpsmithError
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.lock import exclusive
from warpsmith.evaluators.machine import describe_device, resolve_device_type
from warpsmith.tracing.model.clock import time_calls
from warpsmith.tracing.model.folder import replaceable_in, write_capture
from warpsmith.tracing.model.outline import outline_of
from warpsmith.tracing.model.own import load_own
from warpsmith.tracing.model.parts import capture_of
from warpsmith.tracing.model.scenario import Loaded
from warpsmith.tracing.model.sightings import Sighting, sightings_in
from warpsmith.tracing.model.traffic import Subject, Traffic

LONGEST_PREFIX = 48
_CURE = "Capture a Python file whose `model` runs on its `example_inputs`."


def capture_model(
    subject: Subject, device_type: DeviceType | None, folder: Path, doing: Callable[[str], None]
) -> Capture:
    replaceable_in(folder)  # a wrong folder shows before the work is done
    device = describe_device(resolve_device_type(device_type))
    with redirect_stdout(sys.stderr), torch.no_grad(), torch.compiler.set_stance("force_eager"):
        try:
            doing(f"Loading {subject.model}")
            sightings = list(_watched(_load(subject, torch.device(device.type)), device, doing))
        except torch.OutOfMemoryError:
            raise BadInput(
                f"{subject.model} does not fit {device.kind}. Try a smaller --batch, shorter "
                "prompts, or --dtype bf16."
            ) from None
    gc.collect()  # a search may follow, and needs the memory
    torch.cuda.empty_cache()
    doing("Writing the contexts")
    capture, texts = capture_of(sightings, subject.model, prefix_of(subject), device.kind)
    if not capture.parts:
        reasons = "; ".join(capture.left_out) or "It makes no call to PyTorch"
        raise CannotTrace(f"No part of {subject.model} can be a context. {reasons}.")
    write_capture(folder, capture, texts)
    return capture


def prefix_of(subject: Subject) -> str:
    """Of its contexts' names. Another dtype needs releases of its own."""
    stem = Path(subject.model).resolve().name.removesuffix(".py")
    words = [
        stem[:LONGEST_PREFIX],
        *([activation_dtype(subject.dtype)] if subject.dtype else []),
    ]
    return re.sub(r"[\W_]+", "_", "_".join(words).lower()).strip("_") or "model"


def model_dtype(name: str) -> torch.dtype:
    return dtype_named(activation_dtype(name))


def _load(subject: Subject, device: torch.device) -> Loaded:
    dtype = model_dtype(subject.dtype) if subject.dtype else None
    if subject.model.endswith(".py"):
        if subject.traffic != Traffic() or subject.random_weights:
            raise BadInput(
                f"{subject.model} brings its own weights and inputs, so only --device and --dtype "
                "apply. For other sizes, edit its example_inputs."
            )
        return load_own(Path(subject.model), device, dtype)
    if not find_spec("transformers"):
        raise BadInput("This needs Transformers. Install warpsmith's extra: warpsmith[models].")
    from warpsmith.tracing.model.hub import load_from_hub

    return load_from_hub(subject, device, dtype)


def _watched(loaded: Loaded, device: Device, doing: Callable[[str], None]) -> Iterator[Sighting]:
    for scenario in loaded.scenarios:
        occasion = f"{scenario.phase} at {label(scenario.sizes)}" if scenario.sizes else "the model"
        doing(f"Running {occasion}")
        try:
            with exclusive(device):
                scenario.prepare()()  # a first call fills caches and picks algorithms
                outline = outline_of(loaded.model, scenario.prepare())
                times = [0.0] * (len(outline.calls) + 1)
                if scenario.count:
                    times = time_calls(scenario, len(outline.calls), torch.device(device.type))
        except (WarpsmithError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if not scenario.count:  # a model may take only the sizes that were asked for
                continue
            raise CannotTrace(f"Running {occasion} failed: {summary(error)}. {_CURE}") from error
        yield from sightings_in(outline, times, scenario)
