"""Whole runs, one after another, whose judge gives made-up verdicts and times."""

import math
import re

from warpsmith import Workload
from warpsmith.agent.campaign import Campaign
from warpsmith.agent.provider.courier import Courier
from warpsmith.evaluators.evaluation import Baseline, Evaluation, Lead, Task, Timing
from warpsmith.evaluators.evaluator import Evaluator
from warpsmith.kernels.candidate import Candidate
from warpsmith.kernels.catalog import read_target
from warpsmith.storage.approvals import list_approvals
from warpsmith.storage.jobs import add_job
from warpsmith.storage.journal import add_run
from warpsmith.storage.plan import Plan
from warpsmith.storage.queries import current_release, find_run
from warpsmith.storage.tables import RunRow
from warpsmith.storage.work import Submission


def code(name):
    return f"def run(x):\n    return x.made_by_{name}()\n"


MINE = Candidate(name="mine", source=code("mine"), origin="user")


def name_of(entry):
    """With its configuration, if it has several."""
    found = re.findall(r"made_by_(\w+)", entry.candidate.source)
    return (found[-1] if found else "library") + str((entry.config or {}).get("n", ""))


class Nights:
    """Stands in for the workers and the progress too. The baseline takes 100 microseconds."""

    def __init__(self, database, provider, story, monkeypatch):
        self.database, self.provider, self._survey = database, provider, story().survey
        self.device = story(device={"type": "cpu", "languages": ("cpp",)}).device
        self.context = read_target("softmax")
        self.kernels = {"library": 50}
        """For each, a time, a verdict, an exception, or a function of the rows that gives one."""
        self.eager, self.compiled = 120, 100
        self.reach = 2
        """A winner's range goes from its rows over this, to its rows times this."""
        self.pace = lambda: 1
        """Of the device that takes the next evaluation."""
        self.notes, self.confirmed, self.error = [], [], None
        for method in ("baseline", "get_ready", "examine", "tune", "confirm"):
            monkeypatch.setattr(Evaluator, method, getattr(Nights, method))

    def night(self, *replies, rows=(8,), columns=64, is_job=True, timeout=10, **plan):
        workloads = [Workload({"rows": n, "columns": columns}) for n in rows]
        task = Task(context=self.context, workloads=workloads, timeout=timeout)
        self.provider.script = [
            each if not isinstance(each, str) or "```" in each else f"```python\n{code(each)}```"
            for each in replies
        ]
        if replies:
            plan = {"model": "m", "max_requests": len(replies), "parallel": 1, **plan}
        number = add_run(self.database, "optimize", task, self.device, Plan(**plan))
        if is_job:
            job = add_job(self.database, Submission(target="softmax", webhook="http://x"), "test")
            with self.database.transaction() as session:
                session.get_one(RunRow, number).job_id = job.id
        return self.resume(find_run(self.database, number))

    def resume(self, run):
        self.notes, self.confirmed = [], []
        courier = Courier(self.database, self.note)
        courier.prepare(run.plan)
        campaign = Campaign(self.database, self, courier, self, math.inf)
        campaign.carry_on([run])
        self.error = campaign.error
        return find_run(self.database, run.id)

    def upgrade(self, **versions):
        versions = self.device.versions | (versions or {"driver": "600"})
        self.device = self.device.model_copy(update={"versions": versions})

    @property
    def release(self):
        return current_release(self.database, self.context.name, self.device.kind)

    @property
    def stands(self):
        """The current release's number, and what it runs by the number of rows."""
        routes = self.release.routes if self.release else ()
        runs = {r.workload.sizes["rows"]: name_of(r.entry) if r.entry else r.runs for r in routes}
        return (self.release.number if self.release else 0, runs)

    @property
    def approvals(self):
        """The oldest first, each as its state and the kernels of its new code."""
        return [
            (each.state, *sorted({name_of(route.entry) for route in each.new_routes}))
            for each in reversed(list_approvals(self.database))
        ]

    def note(self, text):
        self.notes.append(text)

    def doing(self, activity): ...

    def judged(self, attempt): ...

    def map(self, requests):
        return enumerate(request(self) for request in requests)

    def baseline(self, task, artifacts=""):
        count = len(task.workloads)
        changes = {"baselines": (self._baseline(self.pace()),) * count}
        return self._survey.model_copy(update=changes | {"studies": self._survey.studies * count})

    def get_ready(self, task): ...

    def examine(self, task, entry, builds="", stage="examine"):
        known, times = self._judged(stage, task, entry)
        timings = [Timing(time=t, mean=t, device=t, wall=t) for t in times]
        return Evaluation(**known, timings=timings, profiles=[{"kernels": ()}] * len(times))

    def tune(self, task, entry, builds=""):
        return self.examine(task, entry, stage="tune")

    def confirm(self, task, entry, workloads, own, find_ranges, artifacts=""):
        rows = [task.workloads[n].sizes["rows"] for n in workloads]
        self.confirmed.append((name_of(entry), *rows))
        self.timeout = task.timeout
        known, times = self._judged("confirm", task, entry, pace := self.pace())
        leads = []
        for n, size in zip(workloads, rows, strict=True) if times else ():
            theirs = self._judged("confirm", task, own[n], pace)[1][n] if n in own else None
            baseline = self._baseline(pace).model_copy(update={"own": theirs})
            ranges = {"rows": (max(1, size // self.reach), size * self.reach)}
            ranges["columns"] = (task.workloads[n].sizes["columns"],) * 2
            bound = 0.97 * baseline.best / times[n]
            figures = {"time": times[n], "lower_bound": bound, "wall": 1, "baseline_wall": 1}
            ranges = ranges if bound > 1.01 or task.context.batch_invariant else {}
            leads.append(
                Lead(workload=n, baseline=baseline, evidence="clock", ranges=ranges, **figures)
            )
        return Evaluation(**known, leads=leads)

    def _baseline(self, pace):
        compiled = self.compiled and self.compiled * pace
        return Baseline(floor=10, eager=self.eager * pace, compiled=compiled)

    def _judged(self, stage, task, entry, pace=None):
        kernel, pace = name_of(entry).rstrip("0123456789"), pace or self.pace()
        configs = [{"n": n} for n in range(1, 4) if f"{kernel}{n}" in self.kernels] or [{}]
        config = entry.config or configs[0]
        given = self.kernels[kernel + str(config.get("n", ""))]
        results = [given(**w.sizes) if callable(given) else given for w in task.workloads]
        known = {"stage": stage, "config": config, "configs": configs, "languages": ["cpp"]}
        for result in results:
            if isinstance(result, BaseException):
                raise result
            if isinstance(result, str):
                return known | {"verdict": result, "reason": "For a reason.\nAnd more."}, []
        return known | {"verdict": "correct", "reason": ""}, [1.0 * t * pace for t in results]
