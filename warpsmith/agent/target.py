"""A whole model as the target of `optimize`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from warpsmith.agent.progress import Progress
from warpsmith.context.capture import Capture, read_capture
from warpsmith.context.source import ContextSource
from warpsmith.errors import BadInput
from warpsmith.evaluators.device import DeviceType
from warpsmith.home import home
from warpsmith.kernels.catalog import op_names, read_target
from warpsmith.tracing.model.traffic import Subject, is_capture, is_model


@dataclass(frozen=True)
class Captured:
    folder: Path
    capture: Capture
    contexts: list[ContextSource]


def is_whole_model(target: str) -> bool:
    return target not in op_names() and (is_capture(target) or is_model(target))


def captured(
    target: str, dtype: str | None, device: DeviceType | None, progress: Progress
) -> Captured:
    """A model that has no capture yet gets one, with the default traffic."""
    if is_capture(target):
        if dtype:
            raise BadInput("A capture has its dtype already. Give --dtype to `warpsmith capture`.")
        return read_captured(Path(target))
    from warpsmith.tracing.model.capture import prefix_of  # it needs torch

    folder = home("captures", prefix_of(Subject(target, dtype)))
    model = captured_into(folder, target, dtype, device, progress.doing)
    progress.note(f"The contexts are in {folder}. For other sizes, use `warpsmith capture`.")
    return model


def captured_into(
    folder: Path,
    model: str,
    dtype: str | None,
    device: DeviceType | None,
    doing: Callable[[str], None],
) -> Captured:
    from warpsmith.tracing.model.capture import capture_model  # it needs torch

    capture_model(Subject(model, dtype), device, folder, doing)
    return read_captured(folder)


def read_captured(folder: Path) -> Captured:
    capture = read_capture(folder)
    paths = (folder / f"{part.name}.py" for part in capture.parts)
    if not (contexts := [read_target(path) for path in paths if path.exists()]):
        raise BadInput(f"{folder} has none of its context files. Run `warpsmith capture` again.")
    return Captured(folder, capture, contexts)
