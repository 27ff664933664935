"""What the routes answer. A field may be added, and none may change or go.

They are apart from the storage's values so that those can change, and so that the commands can
read them without a database's packages.
"""

from datetime import datetime
from typing import Literal

from warpsmith.storage.work import Work
from warpsmith.value import Value

JobStatus = Literal["queued", "running", "finished", "failed", "cancelled"]


class Reply(
    Value, frozen=True, extra="ignore", from_attributes=True, use_attribute_docstrings=True
):
    pass


class Job(Reply, frozen=True):
    id: int
    status: JobStatus
    reason: str
    """What it found, why it failed, or what it waits for."""
    is_unserved: bool
    """Whether it is queued, and no device can take it."""
    is_cancelling: bool
    work: Work
    priority: int
    author: str
    """The name of the token that asked for it."""
    schedule: str | None
    runs: tuple[int, ...]
    """One for an op, or one for each part of a model."""
    created: datetime
    started: datetime | None
    ended: datetime | None


class JobWithFailure(Job, frozen=True):
    failure: Literal["invalid_task", "infra_error"] | None
    """For one that failed: whether it must be corrected, or a retry may do."""


class Page(Reply, frozen=True):
    next: int | None
    """Give it as `before` for the next page. Null on the last."""


class Jobs(Page, frozen=True):
    jobs: tuple[Job, ...]


class Event(Reply, frozen=True):
    id: int
    created: datetime
    text: str


class Events(Reply, frozen=True):
    events: tuple[Event, ...]


class Schedule(Reply, frozen=True):
    name: str
    cron: str
    zone: str
    due: datetime | None
    """Null while it is paused."""
    skipped: datetime | None
    """The last time that came while its job was still going."""
    work: Work
    priority: int
    webhook_host: str | None
    """The rest of a webhook's URL is often its secret."""
    author: str
    last_job: Job | None


class Schedules(Reply, frozen=True):
    schedules: tuple[Schedule, ...]


class Measured(Reply, frozen=True):
    """One workload. Times are in microseconds."""

    sizes: dict[str, int]
    floor_us: float | None
    baseline_us: float | None
    """The best of eager, torch.compile and the user's own kernel."""
    kernel: str | None
    """The winner's name."""
    time_us: float | None
    speedup: float | None


class Run(Reply, frozen=True):
    id: int
    name: str
    """Its context's."""
    device: str
    status: str
    reason: str
    job: int | None
    candidates: int
    speedup: float | None
    """The weighted geometric mean over the workloads. Null without a winner."""
    release: int | None
    cost: float | None
    """In dollars, where the model's price is known."""
    workloads: tuple[Measured, ...]
    started: datetime
    ended: datetime | None


class Release(Reply, frozen=True):
    name: str
    device: str
    number: int
    state: Literal["current", "superseded", "withdrawn"]
    run: int
    speedup: float
    of_floor: float | None
    """The share of the hardware floor that it reaches."""
    created: datetime


class Releases(Page, frozen=True):
    releases: tuple[Release, ...]


class Rollback(Reply, frozen=True):
    name: str
    device: str
    release: int | None
    """The one that stands now."""
    withdrawn: tuple[int, ...]
    warnings: tuple[str, ...]


class Devices(Reply, frozen=True):
    """Those of one kind on one machine. A machine's CPU counts as one."""

    node: str
    type: Literal["cpu", "cuda"]
    kind: str
    count: int
    busy: int
    versions: dict[str, str]
    problem: str
    """Why they cannot judge. Empty if they can."""


class Runner(Reply, frozen=True):
    """A service process that is alive."""

    name: str
    slots: int
    """How many jobs it runs at a time."""
    problem: str
    """Why it knows of no devices."""


class Workers(Reply, frozen=True):
    runners: tuple[Runner, ...]
    devices: tuple[Devices, ...]


class Health(Reply, frozen=True):
    status: Literal["ok"]


class Approval(Reply, frozen=True):
    id: int
    name: str
    """Its context's."""
    device: str
    state: Literal["waiting", "approved", "declined", "superseded"]
    run: int
    speedup: float
    """Of the release that it proposes, over the baseline."""
    created: datetime
    decided: datetime | None
    decided_by: str | None
    release: int | None
    """The number of the release that it became."""


class Approvals(Reply, frozen=True):
    approvals: tuple[Approval, ...]


class Code(Reply, frozen=True):
    name: str
    source: str


class ApprovalWithCode(Approval, frozen=True):
    workloads: tuple[Measured, ...]
    """Those that the new code would serve."""
    candidates: tuple[Code, ...]
