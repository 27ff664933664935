"""Tries each thing that a run needs, and says how to mend what fails."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal

import torch
from rich.text import Text

from warpsmith.agent.provider.chat import Chat
from warpsmith.errors import WarpsmithError
from warpsmith.evaluators.machine import (
    describe_device,
    resolve_device_type,
    why_no_gpu,
)
from warpsmith.evaluators.sandboxing import kernel_policy, require_compiler
from warpsmith.evaluators.seat import Seat
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.compilers import CompilerNotFound, find_nvcc
from warpsmith.sandbox.isolation import choose_isolation
from warpsmith.sandbox.sandbox import Sandbox
from warpsmith.sandbox.unconfined import Unconfined
from warpsmith.storage.database import Database
from warpsmith.terminal.console import print_table
from warpsmith.value import Value

TRIAL_SECONDS = 60
_STYLES = {"ok": "green", "absent": "yellow", "broken": "red"}


class Finding(Value, frozen=True):
    name: str
    state: Literal["ok", "absent", "broken"]
    """What is absent limits what a run can do. What is broken stops it."""
    detail: str


class Absent(Exception):
    pass


def examine_machine() -> Iterator[Finding]:
    trials: dict[str, Callable[[], str]] = {
        "cpu": _cpu,
        "gpu": _gpu,
        "c++": lambda: _version_of(require_compiler()),
        "nvcc": _nvcc,
        "sandbox": _sandbox,
        "database": _database,
        "model": _model,
    }
    for name, trial in trials.items():
        try:
            yield Finding(name=name, state="ok", detail=trial())
        except Absent as absent:
            yield Finding(name=name, state="absent", detail=str(absent))
        except WarpsmithError as error:
            yield Finding(name=name, state="broken", detail=str(error))


def print_findings(findings: list[Finding]) -> None:
    rows = [(each.name, Text(each.state, _STYLES[each.state]), each.detail) for each in findings]
    print_table(["Part", "State", "Detail"], rows)


def _cpu() -> str:
    cpu = describe_device("cpu")
    versions = ", ".join(f"{name} {version}" for name, version in cpu.versions.items())
    return f"{cpu.kind}, {cpu.architecture}, {cpu.processors} threads; {versions}"


def _gpu() -> str:
    if not torch.cuda.is_available():
        raise Absent(why_no_gpu())
    gpus = [describe_device("cuda", index) for index in range(torch.cuda.device_count())]
    return "; ".join(f"{g.kind}, {g.architecture}, {g.memory_bytes >> 30} GiB" for g in gpus)


def _nvcc() -> str:
    try:
        return _version_of(find_nvcc())
    except CompilerNotFound as error:
        raise Absent(f"{error} Only CUDA C++ candidates need it.") from error


def _version_of(program: str) -> str:
    lines = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.split(
        "\n"
    )
    return f"{program}: {next((line for line in lines if 'release' in line), lines[0])}"


def _sandbox() -> str:
    isolation = choose_isolation()
    if isinstance(isolation, Unconfined):
        raise Absent(
            "Candidates are not isolated, because WARPSMITH_SANDBOX is none. They can read and "
            "change your files, use the network and tamper with the judge. Unset it for a sandbox."
        )
    device = describe_device(resolve_device_type(None))
    try:
        policy = kernel_policy(device.type)
    except WarpsmithError as error:
        raise Absent(f"{isolation.name} is here, and can be tried once c++ works.") from error
    with closing(Seat(device, Sandbox(policy))) as seat:
        seat.session(Candidate(name="trial", source="run = print", origin="user"), TRIAL_SECONDS)
    return f"{isolation.name} runs code on the {device.type} device"


def _database() -> str:
    with closing(Database()) as database:
        return database.location


def _model() -> str:
    if not (os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")):
        raise Absent("For --model, set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server.")
    chat = Chat()
    chat.greet()
    return f"{chat.url} answers"
