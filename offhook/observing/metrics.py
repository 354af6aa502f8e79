"""Prometheus metrics. Every label is one of our own few words, never anyone's text."""

from collections.abc import Callable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder

from offhook.core.call import Call
from offhook.core.events import Event
from offhook.core.observer import CallObserver
from offhook.core.workers import Workers

_WAITS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.5, 2, 3, 5, 10)
_LAGS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.06, 0.1, 0.25, 1)
# The events that are only counted: a counter's name, its text, and the event's keys that label it.
_COUNTED = {
    "hangup": ("calls_ended", "Calls ended", "reason"),
    "wasted": ("wasted_replies", "Replies begun at a pause and thrown away"),
    "response": ("model_requests", "Calls' requests to models", "engine", "outcome"),
    "failover": ("failovers", "Failures of a backend with a fallback", "engine"),
    "tool_result": ("tool_calls", "Tools run", "outcome"),
    "failure": ("failures", "Failures in calls", "source"),
}


class Metrics:
    def __init__(self, calls: Callable[[], int], workers: Callable[[], Workers | None]) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str, read: Callable[[], float]) -> None:
            Gauge(f"offhook_{name}", text, registry=registry).set_function(read)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"offhook_{name}", text, labels, registry=registry)

        def seconds(name: str, text: str, *labels: str, by: Sequence[float] = _WAITS) -> Histogram:
            return Histogram(f"offhook_{name}_seconds", text, labels, registry=registry, buckets=by)

        gauge("calls", "Calls in progress", calls)
        gauge("worker_queue", "Jobs that wait", lambda: w.backlog if (w := workers()) else 0)
        gauge("worker_load", "Share spent on calls", lambda: w.live_load if (w := workers()) else 0)
        self.started = counter("calls_started", "Calls started")
        self.events = {kind: counter(*about) for kind, about in _COUNTED.items()}
        self.refusals = counter("refusals", "Requests answered with an error", "status")
        self.wait = seconds("turn_latency", "From the end of a turn to the reply's first sound")
        self.stages = seconds("stage_latency", "The parts of that wait", "stage")
        self.underruns = seconds("underrun", "Gaps in a reply that had begun to sound", "cause")
        self.interruptions = counter("interruptions", "Replies cut short before the call's end")
        self.lag = seconds("event_loop_lag", "How late a timer rings during calls", by=_LAGS)
        # A rate misses the first event of a series that was not there before it.
        for engine in ("recogniser", "chat", "voice"):
            self.events["response"].labels(engine, "error")
            self.events["failover"].labels(engine)
        for source in ("recogniser", "agent", "voice", "hook", "call"):
            self.events["failure"].labels(source)
        self.underruns.labels("voice")

    def exposition(self) -> tuple[bytes, str]:
        """The body of `/metrics`, and its content type."""
        encode, content_type = choose_encoder("")
        return encode(self._registry), content_type


class CallMetrics(CallObserver):
    def __init__(self, metrics: Metrics, call: Call) -> None:
        self._metrics = metrics
        self._call = call
        metrics.started.inc()

    def note(self, event: Event) -> None:
        metrics = self._metrics
        match event["type"]:
            case "latency":
                metrics.wait.observe(event["total_ms"] / 1000)
                for stage, ms in event["stages"].items():
                    metrics.stages.labels(stage).observe(max(0, ms) / 1000)
            case "underrun":
                metrics.underruns.labels(event["cause"]).observe(event["ms"] / 1000)
            case "interruption" if not self._call.end_reason:
                metrics.interruptions.inc()
            case kind if kind in _COUNTED:
                counter, labels = metrics.events[kind], [event[key] for key in _COUNTED[kind][2:]]
                (counter.labels(*labels) if labels else counter).inc()

    async def aclose(self) -> None:
        if not self._call.end_reason:  # by its start hook
            self._metrics.events["hangup"].labels("refused").inc()
