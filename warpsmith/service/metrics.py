"""What Prometheus scrapes. All but the counts of requests is read from the database each time."""

from collections import Counter as Tally
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from warpsmith.errors import StorageFailed
from warpsmith.service.api.workers import offers_of
from warpsmith.storage.approvals import count_waiting
from warpsmith.storage.backlog import backlog_of
from warpsmith.storage.database import Database
from warpsmith.storage.jobs import JobStatus, count_jobs
from warpsmith.storage.summaries import release_summaries

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)  # a page should take under 0.3
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")  # a client may invent any number of others


class Metrics(Collector):
    def __init__(self, database: Database) -> None:
        self._database, self._registry = database, CollectorRegistry()
        self._registry.register(self)
        self._requests = Counter(
            "warpsmith_http_requests",
            "Requests that this process answered.",
            ["method", "route", "status"],
            registry=self._registry,
        )
        self._seconds = Histogram(
            "warpsmith_http_request_seconds",
            "How long they took.",
            ["route"],
            buckets=_SECONDS,
            registry=self._registry,
        )

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method if method in _METHODS else "other", route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        try:
            stored = list(self._stored())
        except StorageFailed:
            stored = []
        yield _gauge("database_up", "1 if the database answers.", bool(stored))
        yield from stored

    def _stored(self) -> Iterator[Metric]:
        database = self._database
        backlog, jobs = backlog_of(database), count_jobs(database, get_args(JobStatus))
        yield _gauges("jobs", "Jobs that are stored.", ["status"], _keyed(jobs))
        yield _gauge("jobs_unserved", "Queued jobs that no device can take.", backlog.unserved)
        yield _gauge("oldest_queued_seconds", "0 if no job is queued.", backlog.oldest_seconds)
        yield _gauge("runners", "Service processes that are alive.", len(backlog.runners))
        yield _gauge("approvals_waiting", "They wait for a person.", count_waiting(database))
        yield _gauge("notices_waiting", "Not yet delivered to a webhook.", backlog.notices)
        failing = _keyed(backlog.is_failing)
        yield _gauges("schedule_failing", "1 if its last job failed.", ["schedule"], failing)
        devices: Tally[tuple[str, ...]] = Tally()
        for offer in offers_of(backlog.runners):
            usable = 0 if offer.problem else offer.count
            devices[offer.kind, "free"] += max(usable - offer.busy, 0)
            devices[offer.kind, "busy"] += min(offer.busy, usable)
            devices[offer.kind, "unusable"] += offer.count - usable
        yield _gauges("devices", "A machine's CPU counts as one.", ["kind", "state"], devices)
        current = release_summaries(database, state="current")
        for field in ("speedup", "number"):
            values = {(each.name, each.device_kind): getattr(each, field) for each in current}
            yield _gauges(f"release_{field}", "Of the current release.", ["name", "device"], values)


def _keyed(values: Mapping[str, float]) -> dict[tuple[str, ...], float]:
    return {(label,): value for label, value in values.items()}


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return _gauges(name, meaning, [], {(): value})


def _gauges(name: str, meaning: str, labels: Sequence[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"warpsmith_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric([label.encode(errors="replace").decode() for label in key], value)
    return family
