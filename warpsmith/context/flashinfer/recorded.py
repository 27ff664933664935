"""Inputs that a workload keeps in safetensors files. They travel inside the context's text."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from warpsmith.context.flashinfer.rows import Row
from warpsmith.context.flashinfer.specification import Specification
from warpsmith.errors import BrokenContext, UnreadableFile

MAX_BYTES = 16 << 20  # the text is stored with each run, and sent with each order
_LFS_POINTER = b"version https://git-lfs"

Recorded = dict[str, torch.Tensor]


def read_recorded(
    rows: Sequence[Row], specification: Specification, folder: Path
) -> list[Recorded]:
    """For each row. `folder` is that of the workload file."""
    operands = [(row, specification.inputs[x]) for row in rows for x in row.names("safetensors")]
    size = sum(math.prod(x.shape_at(row.sizes)) * x.dtype.itemsize for row, x in operands)
    if size > MAX_BYTES:
        raise BrokenContext(
            f"The workloads in {folder} take {size / 2**20:.0f} MiB from safetensors files, and "
            f"the limit is {MAX_BYTES >> 20}. Choose fewer with --workload, or make the large "
            'inputs "random".'
        )
    return [
        {name: _tensor(row, name, specification, folder) for name in row.names("safetensors")}
        for row in rows
    ]


def _tensor(row: Row, name: str, specification: Specification, folder: Path) -> torch.Tensor:
    source, operand = row.sources[name], specification.inputs[name]
    place = f"{row.place}: inputs.{name}"
    if (path := _found(Path(source.path), folder)) is None:
        raise UnreadableFile(
            f"{place}: the file {source.path} is missing. Download it from the trace's data set, "
            "or set FLASHINFER_TRACE_DIR to your copy of that."
        )
    try:
        with path.open("rb") as start:
            if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise UnreadableFile(f"{place}: {path} is a Git LFS pointer. Run `git lfs pull`.")
        with safe_open(path, "pt") as file:
            if source.tensor_key not in (keys := file.keys()):
                raise UnreadableFile(
                    f"{place}: {path} has no {source.tensor_key!r}. Name one of {keys}."
                )
            tensor: torch.Tensor = file.get_tensor(source.tensor_key).clone()
    except (OSError, SafetensorError) as error:
        raise UnreadableFile(f"{place}: cannot read {path} ({error}). Fetch it again.") from error
    shape = operand.shape_at(row.sizes)
    if (tensor.shape, tensor.dtype) != (shape, operand.dtype):
        raise UnreadableFile(
            f"{place}: {path} holds {tensor.dtype} {list(tensor.shape)}, but the definition and "
            f"the axes say {operand.dtype} {list(shape)}. Correct the axes or the path."
        )
    return tensor


def _found(path: Path, folder: Path) -> Path | None:
    """A path starts at the root of a trace or of a repository, which lies above the workloads."""
    folder = folder.resolve()
    places = [root / path for root in (folder, *folder.parents)]
    if root := os.environ.get("FLASHINFER_TRACE_DIR"):  # whose own name may begin the path
        places += [Path(root, *path.parts[start:]) for start in range(len(path.parts))]
    return next(filter(os.path.isfile, places), None)
