"""Starts runs and resumes them: one target, a folder of them, or the parts of a model."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from warpsmith.agent.allotment import MAX_REQUESTS, Allotment
from warpsmith.agent.campaign import Campaign
from warpsmith.agent.progress import Progress
from warpsmith.agent.provider.batch import requests_in, write_requests
from warpsmith.agent.provider.courier import Courier
from warpsmith.agent.target import Captured
from warpsmith.context.source import ContextSource
from warpsmith.errors import BadInput, NoDevice
from warpsmith.evaluators.device import Device, DeviceType
from warpsmith.evaluators.evaluation import Task
from warpsmith.storage.database import Database
from warpsmith.storage.journal import add_bench, add_run, set_bench_plan
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import find_bench, find_run
from warpsmith.storage.records import Bench, Run
from warpsmith.workers.workers import Workers, open_workers, refuse_oversized


@dataclass(frozen=True)
class Outcome:
    runs: list[Run]
    requests: dict[Path, int]
    """The batch files that were written, with the number of lines in each."""
    error: BaseException | None
    """What cut a run short. What it had found by then is kept and released."""


@dataclass(frozen=True)
class Optimizer:
    database: Database
    progress: Progress
    time_limit: float | None = None
    """After it, the runs are left for `resume`."""
    workers: Workers | None = None
    """By default, each call starts its own."""

    def optimize(
        self,
        contexts: Sequence[ContextSource],
        device: DeviceType | None,
        timeout: float,
        plan: Plan,
    ) -> Outcome:
        """One run for each, with a budget of its own."""

        def start(found: Device) -> list[Run]:
            tasks = [Task.of(context, found.type, timeout) for context in contexts]
            numbers = [add_run(self.database, "optimize", task, found, plan) for task in tasks]
            return [find_run(self.database, number) for number in numbers]

        for context in contexts:
            refuse_oversized(context, device)
        return self._carry_on(device, [plan], start)

    def bench(
        self,
        folder: Path,
        contexts: Sequence[ContextSource],
        refused: Mapping[str, str],
        device: DeviceType | None,
        timeout: float,
        plan: Plan,
    ) -> Outcome:
        def start(found: Device) -> list[Run]:
            tasks = [Task.of(context, found.type, timeout) for context in contexts]
            number = add_bench(self.database, str(folder), tasks, dict(refused), found, plan)
            return list(find_bench(self.database, number).runs)

        return self._carry_on(device, [plan], start)

    def model(
        self, model: Captured, device: DeviceType | None, timeout: float, plan: Plan
    ) -> Outcome:
        """The plan's budgets are for all its parts together."""
        if "max_requests" not in plan.model_fields_set:
            plan = plan.model_copy(update={"max_requests": MAX_REQUESTS})

        def start(found: Device) -> list[Run]:
            if (kind := model.capture.device_kind) != found.kind:
                raise BadInput(
                    f"{model.folder} was captured on {kind}, and this is {found.kind}. The time "
                    "goes elsewhere here. Capture it on this device, or name the other by --device."
                )
            tasks = [Task.of(context, found.type, timeout) for context in model.contexts]
            number = add_bench(
                self.database, str(model.folder), tasks, {}, found, plan, model.capture
            )
            return list(find_bench(self.database, number).runs)

        return self._carry_on(device, [plan], start, in_turns=True)

    def resume(self, runs: Sequence[Run]) -> Outcome:
        """Each goes on by the plan that it holds, which may differ from the stored one."""
        if not runs:
            return Outcome([], {}, None)
        plans = [run.plan for run in runs]
        return self._carry_on(runs[0].device.kind, plans, partial(_on_the_same_kind, runs))

    def resume_model(self, bench: Bench, changes: Mapping[str, object]) -> Outcome:
        plan = bench.plan.model_copy(update=changes)

        def start(found: Device) -> list[Run]:
            runs = _on_the_same_kind(bench.runs, found)
            set_bench_plan(self.database, bench.id, plan)
            return runs

        return self._carry_on(bench.runs[0].device.kind, [plan], start, in_turns=True)

    def _carry_on(
        self,
        device: str | None,
        plans: Sequence[Plan],
        start: Callable[[Device], list[Run]],
        in_turns: bool = False,
    ) -> Outcome:
        deadline = time.monotonic() + (math.inf if self.time_limit is None else self.time_limit)
        courier = Courier(self.database, self.progress.note)
        files = {Path(plan.batch) for plan in plans if plan.batch}
        for path in files:
            requests_in(path)  # a wrong path shows before the work is done
        for plan in plans:
            plan.check()
            courier.prepare(plan)
        if not self.workers:
            self.progress.doing("Starting the workers")
        with nullcontext(self.workers) if self.workers else open_workers(device) as workers:
            given = start(workers.device)
            campaign = Campaign(self.database, workers, courier, self.progress, deadline)
            if in_turns and (bench := given[0].bench):
                campaign.take_turns(Allotment(self.database, bench).turns())
            else:
                campaign.carry_on(given)
            runs = [find_run(self.database, run.id) for run in given]
            requests = {}
            for path in sorted(files):
                ours = [run for run in runs if Path(run.plan.batch or "") == path]
                requests[path] = write_requests(self.database, ours, path)
            self.progress.doing("Stopping the workers")
        return Outcome(runs, requests, campaign.error)


def _on_the_same_kind(runs: Sequence[Run], found: Device) -> list[Run]:
    for run in runs:
        if run.device.kind != found.kind:
            raise NoDevice(
                f"Run {run.id} was timed on {run.device.kind}, and this is {found.kind}. "
                "Their times cannot be compared. Resume it on the same kind of device."
            )
    return list(runs)
