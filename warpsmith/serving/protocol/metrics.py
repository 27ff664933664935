"""What Prometheus reads at /metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from warpsmith.serving.client import EngineClient

OUTCOMES = ("completed", "cancelled", "invalid", "overloaded", "failed")
SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics(Collector):
    def __init__(self, engine: EngineClient) -> None:
        self._engine = engine
        self._registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"warpsmith_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str) -> Histogram:
            return Histogram(f"warpsmith_{name}", text, buckets=SECONDS, registry=registry)

        requests = counter("requests", "Requests for completions that have ended.", "outcome")
        self.requests = {outcome: requests.labels(outcome) for outcome in OUTCOMES}
        self.prompt_tokens = counter("prompt_tokens", "Tokens of the prompts that were taken.")
        self.completion_tokens = counter("completion_tokens", "Tokens of answers.")
        self.first_token = histogram("time_to_first_token_seconds", "From a request's arrival.")
        self.duration = histogram("request_seconds", "Of the requests that were completed.")
        registry.register(self)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        status, limits = self._engine.status, self._engine.limits
        for name, text, value in (
            ("running_answers", "Answers in the batch.", status.running),
            ("waiting_answers", "Answers in the queue.", status.waiting),
            ("used_pages", "Pages of the KV cache that answers hold.", status.used_pages),
            ("pages", "Pages of the KV cache.", limits.pages),
            ("speedup", "Of the live releases, as the gate measured it.", status.speedup),
        ):
            yield GaugeMetricFamily(f"warpsmith_{name}", text, value)
        text = "Times that an answer gave up its pages, to be computed again."
        yield CounterMetricFamily("warpsmith_preemptions", text, status.preemptions)
        releases = GaugeMetricFamily("warpsmith_release", "A live one's number.", labels=["name"])
        for name, number in status.releases:
            releases.add_metric([name], number)
        yield releases
