"""Loads a candidate's file. Only sandboxed processes do this."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from warpsmith.context.module import load_module
from warpsmith.context.problem import Solution
from warpsmith.context.source import Problem
from warpsmith.evaluators.diagnosis import FILENAME
from warpsmith.evaluators.evaluation import Failure, Verdict
from warpsmith.kernels.candidate import Config
from warpsmith.kernels.catalog import headers
from warpsmith.kernels.toolchain import Toolchain

MAX_CONFIGS = 256


@dataclass(frozen=True)
class Program:
    run: Callable[..., Any]
    configs: list[Config]


class Loader:
    """Once one is made, its process can no longer import warpsmith."""

    def __init__(self, capability: tuple[int, int] | None) -> None:
        self._toolchain = Toolchain(headers(), capability)
        if capability:  # load_inline must use the same flags with and without the GPU in sight
            os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}+PTX".format(*capability)
        # A candidate that imported warpsmith would pass here and fail once it is exported.
        for name in [name for name in sys.modules if name.partition(".")[0] == "warpsmith"]:
            sys.modules[name] = None  # type: ignore[assignment]

    def load(self, source: str, problem: Problem | None) -> Program:
        names = vars(load_module(source, FILENAME))
        if "build" in names:
            names["build"](self._toolchain)
        if problem and problem.text and "ModelNew" in names:
            return Program(Solution(names["ModelNew"], problem), [{}])
        if not callable(names.get("run")):
            wanted = "neither ModelNew nor" if problem and problem.text else "no function"
            raise Failure(Verdict.BUILD_ERROR, f"the file defines {wanted} run()")
        configs = _checked_configs(names.get("CONFIGS", [{}]))
        if problem and problem.scalars:
            parameters = inspect.signature(names["run"]).parameters
            scalars = {name: x for name, x in problem.scalars.items() if name in parameters}
            configs = [config | scalars for config in configs]
        return Program(names["run"], configs)


def _checked_configs(configs: Any) -> Any:
    with suppress(TypeError, ValueError):
        if 0 < len(configs) <= MAX_CONFIGS and all(isinstance(c, dict) for c in configs):
            return json.loads(json.dumps(list(configs), allow_nan=False))
    raise Failure(
        Verdict.BUILD_ERROR,
        f"CONFIGS must be a list of 1 to {MAX_CONFIGS} dicts of numbers, strings and booleans, "
        "each of them keyword arguments for run()",
    )
