"""The user's own module, from a file that defines `model` and `example_inputs`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from warpsmith.context.module import load_module
from warpsmith.context.text import failing_line, read_python, summary
from warpsmith.errors import BadInput
from warpsmith.tracing.examples import Arguments, calls_in
from warpsmith.tracing.model.scenario import Loaded, Scenario


def load_own(path: Path, device: torch.device, dtype: torch.dtype | None) -> Loaded:
    text = read_python(path)
    sys.path.insert(0, str(path.resolve().parent))  # as for a script; forward() may import too
    try:
        with redirect_stdout(sys.stderr):
            names = vars(load_module(text, str(path)))
    except (Exception, SystemExit) as error:
        where = failing_line(error, str(path))
        raise BadInput(f"{where}: {summary(error)}. Fix that line.") from error
    if not isinstance(model := names.get("model"), nn.Module) or "example_inputs" not in names:
        raise BadInput(
            f"{path} must define `model`, an instance of nn.Module, and `example_inputs`, a tuple "
            "of its arguments or a list of those."
        )
    model.to(device=device, dtype=dtype).eval()

    def placed(x: torch.Tensor) -> torch.Tensor:
        return x.to(device, dtype if x.is_floating_point() else None, copy=True)

    def prepare(call: Arguments) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, placed, tuple(call))
        return partial(model, *args, **kwargs)

    calls = calls_in(names["example_inputs"], model)
    return Loaded(model, [Scenario("forward", 1, partial(prepare, c)) for c in calls])
