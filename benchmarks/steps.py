"""Where the time of the engine's decoding step goes: kernel by kernel, and on the host.

    python benchmarks/steps.py MODEL [--kernels releases|eager|compiled] [--concurrency 1 32]

The weights are random, and the sizes are those of endpoint.py, so it finds the same releases. What
a step takes beyond its kernels is the gaps between them. The host's time is that of the real
scheduler, sampler and messages around a step that does nothing. A GPU hides it behind the step.
"""

import argparse
import os
import threading
import time
from contextlib import closing
from multiprocessing import Pipe
from unittest.mock import patch

os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # as the server has it

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from warpsmith.evaluators.memory import wait_for
from warpsmith.serving.engine.engine import Engine
from warpsmith.serving.engine.geometry import Geometry
from warpsmith.serving.engine.race import typical_batch
from warpsmith.serving.engine.runner import Runner
from warpsmith.serving.messages import Generation, Note, Report, Submit
from warpsmith.serving.settings import Settings
from warpsmith.storage.database import Database

STEPS, LISTED, LONGEST_NAME = 20, 14, 90


def show_kernels(runner: Runner, users: int, tokens: int) -> None:
    geometry = runner.network.geometry
    batch, device = typical_batch(geometry, geometry.shapes.decode(users, tokens)), geometry.device

    def microseconds() -> float:
        wait_for(device.type)
        start = time.perf_counter()
        for _ in range(STEPS):
            runner.logits(batch)
        wait_for(device.type)
        return 1e6 * (time.perf_counter() - start) / STEPS

    whole, is_gpu = min(microseconds(), microseconds()), device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if is_gpu else ProfilerActivity.CPU]) as seen:
        microseconds()
    kernels = [
        (each.self_device_time_total if is_gpu else each.self_cpu_time_total, each.count, each.key)
        for each in seen.key_averages()
        if each.device_type == (DeviceType.CUDA if is_gpu else DeviceType.CPU)
    ]
    total, launches = (sum(each[n] for each in kernels) / STEPS for n in range(2))
    print(f"At {users}, a step takes {whole:,.0f} µs, and its {launches:.0f} calls {total:,.0f}:")
    for spent, calls, name in sorted(kernels, reverse=True)[:LISTED]:
        print(f"{spent / STEPS:10,.1f} µs in {calls / STEPS:4.0f}  {name[:LONGEST_NAME]}")


def main(options: argparse.Namespace) -> None:
    prompt, output = options.prompt_tokens, options.output_tokens
    settings = Settings(
        model=options.model,
        device=options.device,
        dtype=options.dtype,
        kernels=options.kernels,
        random_weights=True,
        max_batch=max(options.concurrency),
        max_context=prompt + output,
    )
    geometry, (ours, theirs) = Geometry.of(settings), Pipe()

    def ask() -> None:
        for users in options.concurrency:
            for key in range(users):
                ours.send(Submit(key, Generation((1,) * prompt, output, 0, ignore_eos=True)))
            left, moments = users * output, []
            while left:
                if isinstance(message := ours.recv(), Report):
                    left -= len(message.tokens)
                    moments += [time.perf_counter()] * (len(message.tokens) == users)
            step = 1e6 * (moments[-1] - moments[0]) / (len(moments) - 1)
            print(f"At {users}, the host takes {step:,.0f} µs for a step.")
        ours.send(None)

    with closing(Database()) as database, torch.no_grad():
        engine = Engine(theirs, geometry, database)
        while ours.poll():
            if isinstance(message := ours.recv(), Note):
                print(message.text)
        runner = engine._updates.live
        for users in options.concurrency:
            show_kernels(runner, users, prompt + output // 2)
        # A CPU would spend its time on choosing among the whole vocabulary, as no GPU's host does.
        logits = torch.zeros(settings.max_batch, 2, device=runner.network.device)
        threading.Thread(target=ask, daemon=True).start()
        with (
            patch.object(runner, "logits", lambda batch: logits[: batch.shape.rows]),
            patch.object(runner.network, "clear"),
            patch("warpsmith.serving.engine.updates.store_traffic"),
        ):
            engine.run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model")
    add("--kernels", choices=("releases", "eager", "compiled"), default="releases")
    add("--device", choices=("cpu", "cuda"))
    add("--dtype", help="default: the model's")
    add("--concurrency", type=int, nargs="+", default=[1, 32])
    add("--prompt-tokens", type=int, default=512)
    add("--output-tokens", type=int, default=256)
    parsed = parser.parse_args()
    if parsed.output_tokens < 2 * max(parsed.concurrency) + 2:
        parser.error("Give more --output-tokens, or no batch stays full for long enough.")
    main(parsed)
