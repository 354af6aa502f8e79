"""OpenTelemetry: a span for each turn, with its model requests and tools beneath it."""

import time
from importlib.metadata import version
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, StatusCode, Tracer, set_span_in_context

from offhook.core.call import Call
from offhook.core.events import Event
from offhook.core.observer import CallObserver

_LONGEST = 4000  # characters of an attribute


def provider(url: str) -> TracerProvider:
    """Spans leave in batches from a thread, and are dropped when the collector cannot keep up."""
    ours = {"service.name": "offhook", "service.version": version("offhook")}
    resource = Resource.create(ours).merge(OTELResourceDetector().detect())
    traces = TracerProvider(resource=resource, shutdown_on_exit=False)
    endpoint = url.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
    return traces


class CallSpans(CallObserver):
    """A turn's span runs from its last recognition to the end of its reply."""

    def __init__(self, tracer: Tracer, content: bool, call: Call) -> None:
        self._tracer = tracer
        self._call = call
        self._content = content
        self._paused = False
        self._turn: int | None = None
        self._span: Span | None = None  # of the latest turn, even once it has ended
        self._open: dict[tuple[str, Any], Span] = {}
        self._wasted = 0
        self._dropped_at: int | None = None  # the turn may yet go on
        self._recognised: tuple[int, Event] | None = None  # when and what, until its turn begins
        self._said: dict[int, str] = {}

    def note(self, event: Event) -> None:
        match event["type"]:
            case "paused" | "resumed":
                self._paused = event["type"] == "paused"
            case "begun":
                self._begin(event["turn"])
            case "transcript":
                self._said = {event["turn"]: event["text"]}
                if event["turn"] == self._turn:
                    self._set(self._span, self._private(said=event["text"]))
            case "request" if event["engine"] != "recogniser":
                self._open["request", event["id"]] = self._child(event["engine"])
            case "response" if span := self._open.pop(("request", event["id"]), None):
                self._end_child(span, event)
            case "response" if event["outcome"] == "done":
                self._recognised = time.time_ns(), event
            case "tool_call":
                span = self._open["tool", event["id"]] = self._child("tool")
                self._set(span, self._private(arguments=event["arguments"]))
            case "tool_result" if span := self._open.pop(("tool", event["id"]), None):
                made_up = event["outcome"] == "unknown"
                self._set(span, {"tool": None if made_up else event["name"]})
                self._end_child(span, event)
            case "latency":
                stages = event["stages"] | {"total": event["total_ms"]}
                self._set(self._span, {f"latency.{stage}_ms": ms for stage, ms in stages.items()})
            case "underrun" if self._span and self._span.is_recording():
                self._span.add_event("underrun", {"ms": event["ms"], "cause": event["cause"]})
            case "wasted":
                self._wasted, self._dropped_at = self._wasted + 1, time.time_ns()
            case "failure":
                self._fail(event)
            case "reply":
                self._end(False, event["text"])
            case "interruption":
                self._end(not self._call.end_reason, event["heard"])

    async def aclose(self) -> None:
        self._end()
        for span in self._open.values():
            span.end()

    def _begin(self, turn: int) -> None:
        (end, response), self._recognised = self._recognised or (0, {}), None
        start = end - response["ms"] * 1_000_000 if response else None
        if turn != self._turn or not self._dropped_at:
            self._end()
            self._turn, self._wasted = turn, 0
            self._span = self._tracer.start_span("turn", Context(), start_time=start)
            self._set(self._span, {"call": self._call.id, "turn": turn})
        self._dropped_at = None
        self._set(self._span, self._private(said=self._said.get(turn)))
        if response:
            self._end_child(self._child("recogniser", start), response, end)

    def _end(self, interrupted: bool = False, heard: str | None = None) -> None:
        if self._span and self._span.is_recording():
            facts = {"interrupted": interrupted, "wasted_replies": self._wasted}
            self._set(self._span, facts | self._private(heard=heard))
            self._span.end(self._dropped_at)

    def _fail(self, event: Event) -> None:
        """One that is no part of a reply gets a span of its own."""
        span = self._span
        if not (span and span.is_recording() and event["source"] in ("agent", "voice", "call")):
            span = self._tracer.start_span(event["source"], Context())
        self._set(span, {"call": self._call.id, "failed": event["source"]})
        span.set_status(StatusCode.ERROR, event["cause"])
        if span is not self._span:
            span.end()

    def _child(self, name: str, start: int | None = None) -> Span:
        parent = set_span_in_context(self._span, Context()) if self._span else Context()
        return self._tracer.start_span(
            name, parent, attributes={"offhook.call": self._call.id}, start_time=start
        )

    def _end_child(self, span: Span, event: Event, end: int | None = None) -> None:
        tokens = {f"tokens.{kind}": count for kind, count in event.get("tokens", {}).items()}
        self._set(span, {"outcome": event["outcome"], "first_ms": event.get("first_ms"), **tokens})
        if event["outcome"] not in ("done", "cancelled", "abandoned"):
            span.set_status(StatusCode.ERROR)
        span.end(end)

    def _private(self, **texts: str | None) -> dict[str, Any]:
        shown = self._content and not self._paused
        return {name: text[:_LONGEST] for name, text in texts.items() if text and shown}

    def _set(self, span: Span | None, facts: dict[str, Any]) -> None:
        if span and span.is_recording():
            span.set_attributes({f"offhook.{k}": v for k, v in facts.items() if v is not None})
