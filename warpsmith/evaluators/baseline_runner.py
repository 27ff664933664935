"""The runner in the baseline's sandbox, which also tends torch.compile."""

import os
import shlex
import tempfile
from contextlib import suppress
from pathlib import Path

from warpsmith.evaluators import runner
from warpsmith.evaluators.artifacts import keep_artifacts_portable, load_artifacts, save_artifacts
from warpsmith.evaluators.device import Device
from warpsmith.evaluators.generated import trimmed
from warpsmith.evaluators.precompilers import Precompilers, worker_count
from warpsmith.evaluators.spying import receivers
from warpsmith.sandbox.channel import Channel, Message

preload = runner.preload


class BaselineRunner(runner.Runner):
    """What it adds rests on Inductor's insides, and the baseline must survive a change in them."""

    _has_started = False

    def start(self, device: Message) -> Message:
        if self._has_started:  # ahead of its session
            return {}
        capability, precompilers = Device(**device).capability, None
        if capability and (count := worker_count()) > 1:
            with suppress(OSError):
                precompilers = Precompilers(capability, count)
        reply = super().start(device)
        if precompilers:
            with suppress(Exception):
                precompilers.assist_inductor()
        if capability:
            with suppress(Exception):
                keep_artifacts_portable()
        self._has_started = True
        return reply

    def take_artifacts(self, artifacts: str) -> Message:
        with suppress(Exception):
            load_artifacts(artifacts)
        return {}

    def artifacts(self) -> Message:
        with suppress(Exception):
            return {"artifacts": save_artifacts()}
        return {}

    def generated(self, config: Message) -> Message:
        """From the graphs that a call runs, whenever and wherever they were compiled."""
        with suppress(Exception):
            from torch._inductor.output_code import CompiledFxGraph

            self._take_inputs()
            with receivers(CompiledFxGraph, "__call__") as graphs:
                self._call(config)
            return {"generated": trimmed([graph.source_code for graph in graphs])}
        return {}


def main(channel: Channel) -> None:
    cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
    if shlex.quote(cache) != cache:  # Inductor does not quote it in a compiler's command
        link = Path(tempfile.gettempdir(), "inductor")
        link.symlink_to(cache)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(link)
    runner.serve(BaselineRunner(channel), channel)
