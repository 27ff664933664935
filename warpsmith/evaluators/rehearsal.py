"""Inside a builder's sandbox: calls a candidate on tensors without data, so that it compiles."""

import itertools
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch._subclasses.fake_tensor import FakeTensorMode
from triton.backends.nvidia.driver import CudaLauncher, CudaUtils
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from warpsmith.context.problem import Solution
from warpsmith.evaluators.binding import Form
from warpsmith.evaluators.builds import Builds
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.interpreter import AbsentGpu
from warpsmith.evaluators.order import Order
from warpsmith.evaluators.placing import allocate
from warpsmith.evaluators.program import Loader, Program
from warpsmith.kernels.candidate import Config
from warpsmith.sandbox.channel import Channel


def preload() -> None:
    triton.runtime.cache.triton_key()  # hashes Triton's own libraries
    with FakeTensorMode():  # its first op imports half of torch._dynamo
        torch.empty(1).add(1)


def main(channel: Channel) -> None:
    message = channel.receive()
    order = Order.model_validate(message["order"])
    with suppress(PermissionError):  # seccomp refuses it
        os.nice(10)  # the judge's processes come first
    stand_in_for(order.device)
    with suppress(Exception):
        program = Loader(order.device.capability).load(order.source, order.problem)
        configs = [*order.configs, *program.configs[1 : 1 + order.further]]
        calls = itertools.product(configs, order.calls)
        jobs = [CudaUtils, *(partial(_rehearse, program, *call) for call in calls)]
        _in_forks(jobs, message["forks"])
    channel.send({"builds": Builds().pack()})
    channel.receive()


def stand_in_for(device: Device) -> None:
    """Answers what kernels commonly ask about their GPU, and makes a launch only compile."""
    assert device.capability is not None
    major, minor = device.capability
    properties = SimpleNamespace(
        name=device.kind,
        major=major,
        minor=minor,
        multi_processor_count=device.processors,
        total_memory=device.memory_bytes,
        L2_cache_size=device.cache_bytes,
        shared_memory_per_block_optin=device.shared_bytes,
        warp_size=32,
    )
    vars(torch.cuda).update(
        get_device_properties=lambda *_, **__: properties,
        current_device=lambda: 0,
        synchronize=lambda *_, **__: None,
        device=nullcontext,
    )
    os.environ["TRITON_STORE_BINARY_ONLY"] = "1"
    triton.runtime.driver.set_active(AbsentGpu(device.capability))
    launch = JITFunction.run

    def compile_only(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = launch(kernel, *args, **kwargs | {"warmup": True})
        with suppress(Exception):  # Triton 3.6 builds one with gcc, against the driver's library
            CudaLauncher(compiled.src, compiled.metadata)
        return compiled

    def compile_choice(tuner: Any, *args: Any, config: Any, **named: Any) -> list[float]:
        with suppress(Exception):
            tuner.fn.run(*args, **named, **config.all_kwargs())
        return [0.0] * 3

    JITFunction.run = compile_only
    Autotuner._bench = compile_choice


@torch.no_grad()
def _rehearse(program: Program, config: Config | None, forms: Sequence[Form]) -> None:
    with FakeTensorMode(allow_non_fake_inputs=True):
        if isinstance(program.run, Solution):
            program.run.construct_empty("cuda")
        inputs = [allocate(form, "cuda") for form in forms]
        program.run(*inputs, **(program.configs[0] if config is None else config))


def _in_forks(jobs: Sequence[Callable[[], object]], forks: int) -> None:
    """Triton holds Python's lock while it compiles, so threads would not help."""
    tickets, sender = os.pipe()
    workers = []
    for _ in range(min(forks, len(jobs))):
        if worker := os.fork():
            workers.append(worker)
            continue
        try:
            os.close(sender)
            while ticket := os.read(tickets, 4):
                with suppress(Exception):
                    jobs[int.from_bytes(ticket)]()
        finally:
            os._exit(0)
    os.close(tickets)
    for number in range(len(jobs)):
        os.write(sender, number.to_bytes(4))
    os.close(sender)
    for worker in workers:
        os.waitpid(worker, 0)
