"""Optimizes a function of the calling process, and hands back what stands in for it."""

import hashlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

import warpsmith
from warpsmith.context.constraints import Constraints
from warpsmith.context.context import MAX_WORKLOADS, Workload
from warpsmith.context.module import load_module
from warpsmith.context.source import ContextSource, context_from
from warpsmith.errors import BadInput, InfraError
from warpsmith.evaluators.evaluation import overall_speedup
from warpsmith.home import home
from warpsmith.kernels.toolchain import device_kind
from warpsmith.shipping.drop_in import DropIn, Shipped
from warpsmith.shipping.export import render_export
from warpsmith.storage.database import Database
from warpsmith.storage.queries import current_release
from warpsmith.storage.records import Release
from warpsmith.storage.routes import routes_in
from warpsmith.tracing.draft import Draft
from warpsmith.tracing.examples import calls_in
from warpsmith.tracing.function import drafts_of


def optimize_function(
    function: Callable[..., Any],
    example_inputs: Any,
    name: str | None,
    constraints: Constraints,
    options: Sequence[str],
) -> DropIn:
    """`options` are words for the command."""
    if not callable(function):
        raise BadInput(f"The first argument must be a function or a module, not {function!r}.")
    if not isinstance(constraints, Constraints):
        raise BadInput("constraints must be a warpsmith.Constraints(...).")
    calls = calls_in(example_inputs, function)
    if len(calls) > MAX_WORKLOADS:
        raise BadInput(f"There are {len(calls)} examples. Choose up to {MAX_WORKLOADS} of them.")
    drafts = drafts_of(function, calls)
    names = [_name(function, name, draft, constraints, n) for n, draft in enumerate(drafts)]
    contexts = [_saved(*pair, constraints) for pair in zip(drafts, names, strict=True)]
    shipped, speedups, workloads = [], [], []
    for draft, context in zip(drafts, contexts, strict=True):
        ours = draft.workloads()
        release = _searched(
            context, draft.pattern.examples[0].program.inputs[0].device, ours, options
        )
        routes = release.routes if release else ()
        leads = [next((r.lead for r in routes if r.workload.sizes == w.sizes), None) for w in ours]
        speedups += [lead and lead.speedup for lead in leads]
        workloads += ours
        if release and any(route.entry for route in routes):
            file = load_module(render_export([release]), f"{context.name}.py")
            file.warmup()
            shipped.append(Shipped(draft, file.run))
    speedup = (
        overall_speedup([each or 1 for each in speedups], workloads) if any(speedups) else None
    )
    return DropIn(function, shipped, speedup)


def _name(
    function: Callable[..., Any], given: str | None, draft: Draft, constraints: Constraints, n: int
) -> str:
    """Two lambdas, or two sizes of one module, must not replace each other's releases."""
    if given is not None:
        return f"{given}_{n + 1}" if n else given
    program = draft.pattern.examples[0].program
    meaning = repr((draft.body, draft.pattern.axes, program.key, constraints))
    stem = re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))
    return f"{stem[:80]}_{hashlib.sha256(meaning.encode()).hexdigest()[:6]}"


def _saved(draft: Draft, name: str, constraints: Constraints) -> ContextSource:
    about = "Traced by warpsmith.optimize(), which replaces this file. Edit a copy."
    text = draft.text(name, about, draft.workloads(), constraints)
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    context = context_from(text, path := home("contexts", digest) / "context.py")
    path.write_text(text, encoding="utf-8")
    return context


def _searched(
    context: ContextSource,
    device: torch.device,
    workloads: Sequence[Workload],
    options: Sequence[str],
) -> Release | None:
    """A script that runs again finds its winners, and searches only if it names a model."""

    def current() -> Release | None:
        with closing(Database()) as database:
            release = current_release(database, context.name, device_kind(device))
        return release if release and release.context.fingerprint == context.fingerprint else None

    if device.type not in ("cpu", "cuda"):
        raise BadInput(f"The examples are on {device}. Move them to a CPU or an NVIDIA GPU.")
    known = [
        route.workload.sizes
        for route in routes_in(current())
        if (route.verified_under or {}).get("torch") == torch.__version__
    ]
    if any(w.sizes not in known for w in workloads) or any("--model=" in each for each in options):
        _run_command(context, device, options)
    return current()


def _run_command(context: ContextSource, device: torch.device, options: Sequence[str]) -> None:
    """The judge needs a process of its own: the caller's has flags, threads and perhaps a Ray."""
    words = ["optimize", context.filename, "--device", device.type, *options]
    paths = [str(Path(warpsmith.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    environment["PYTHONIOENCODING"] = "utf-8"
    if device.type == "cuda":
        environment["CUDA_VISIBLE_DEVICES"] = f"GPU-{torch.cuda.get_device_properties(device).uuid}"
        torch.cuda.empty_cache()
    last = ""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "warpsmith", *words],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,  # so that one Ctrl-C reaches it once
    ) as command:
        assert command.stdout
        try:
            for line in command.stdout:
                print(line, end="", file=sys.stderr)  # which a notebook shows
                last = line if line.startswith("Error: ") else last + line
        except BaseException:
            command.send_signal(signal.SIGINT)
            command.communicate()
            raise
    if command.returncode:
        reason = (
            last.partition("Error: ")[2] or f"The search ended with status {command.returncode}."
        )
        raise (BadInput if command.returncode == BadInput.exit_status else InfraError)(
            reason.strip()
        )
