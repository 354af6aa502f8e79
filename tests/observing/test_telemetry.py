"""What observers are told of a call, and the metrics and spans that are made of it."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

import offhook
from offhook.client.webrtc import Caller
from offhook.core.errors import BackendError, OffhookError
from offhook.core.observer import CallObserver, current_call, note
from offhook.core.settings import Settings
from offhook.engines.fallback import FallbackChat
from offhook.observing.telemetry import Telemetry
from offhook.server.engine_loader import Engines
from offhook.testing import Conversation, ScriptedChat, tool_call
from offhook.testing.speech import ToldRecogniser, ToneVoice
from tests.support.calls import recording, teller
from tests.support.light import parrot
from tests.support.standin_chat import HANG, StandinChat

ROOT = Path(__file__).parents[2]


class Notes(CallObserver):
    def __init__(self):
        self.all = []

    def note(self, event):
        self.all.append(event)

    def of(self, type, **facts):
        return [e for e in self.all if {"type": type, **facts}.items() <= e.items()]


@asynccontextmanager
async def seen(agent, telemetry=None, **options):
    notes = Notes()

    def observe(call, clock, sample_rate):
        return [notes, *(telemetry.observers(call) if telemetry else ())]

    async with Conversation(agent, observers=observe, strict=False, **options) as caller:
        yield caller, notes
    assert sorted(e["id"] for e in notes.of("request")) == sorted(
        e["id"] for e in notes.of("response")
    )


def telemetry(**settings):
    return Telemetry(Settings(**settings), lambda: None, lambda: 0)


def values(body):
    families = text_string_to_metric_families(body.decode())
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def price(drink: str):
    note("in a thread")
    return "Four dollars."


def barista():
    chat = ScriptedChat(tool_call("price", drink="mocha"), tool_call("mocha"), "It is four.")
    return offhook.ChatAgent("Sell.", tools=[price], model=chat)


async def test_requests_and_tools_are_noted_and_the_client_is_not_told():
    async with seen(barista()) as (caller, notes):
        await caller.say("A mocha.")
    first, *_ = notes.of("request", engine="chat", tools=["price"])
    assert [message["content"] for message in first["messages"]] == ["Sell.", "A mocha."]
    assert notes.of("response", id=first["id"])[0]["tool_calls"][0]["name"] == "price"
    assert notes.of("response", engine="chat", outcome="done", text="It is four.")
    assert notes.of("response", engine="recogniser", outcome="done", text="A mocha.")
    [clause] = notes.of("request", engine="voice", text="It is four.")
    assert "first_ms" in notes.of("response", id=clause["id"], outcome="done")[0]
    assert notes.of("tool_call", name="price", arguments='{"drink": "mocha"}')
    assert notes.of("tool_result", name="price", result="Four dollars.", outcome="done")
    assert notes.of("tool_result", name="mocha", outcome="unknown") and notes.of("in a thread")
    told = {event["type"] for event in caller.events}
    assert told == {"state", "transcript", "latency", "word", "reply", "hangup"}


async def test_an_agents_own_request_is_noted_and_cancelled_with_its_reply():
    async def agent(call, said):
        async for text in call.chat.stream(call.history):
            yield text

    async with StandinChat([HANG]) as chat, seen(agent, llm_url=chat.url) as (caller, notes):
        await caller.speak("Hello.")
        await caller.wait(2)
        await chat.asked.wait()
    assert notes.of("response", engine="chat", outcome="cancelled")


async def test_what_the_client_sends_is_noted():
    async with seen(parrot) as (caller, notes):
        await caller.press("7#")
        await caller.send({"cart": 1})
    assert [event["digit"] for event in notes.of("dtmf")] == ["7", "#"]
    assert notes.of("app") == [{"type": "app", "from": "client", "data": {"cart": 1}}]


@pytest.mark.parametrize("cause", ["agent", "voice", "tool", None])
async def test_a_gap_is_put_down_to_whoever_was_waited_for(cause):
    go = asyncio.Event()

    async def wait(who):
        if who == cause:
            await go.wait()

    async def work():
        await wait("tool")

    class Chat(ScriptedChat):
        async def stream(self, messages, tools=()):
            if len(messages) > 2:
                await wait("agent")
            async for item in super().stream(messages, tools):
                yield item

    chat = Chat(["One moment.", tool_call("work")], "Done now.")
    async with seen(offhook.ChatAgent(tools=[work], model=chat, filler="")) as (caller, notes):
        tones = caller.synthesizer.stream

        async def stream(clauses, options):
            async for delta in tones(clauses, options):
                if delta.clause:
                    await wait("voice")
                yield delta

        caller.synthesizer.stream = stream
        await caller.speak("Go.")
        await caller.listen(words=2)
        await caller.wait(2)
        go.set()
        await caller.listen()
    gaps = notes.of("underrun")
    assert [gap["cause"] for gap in gaps] == [cause] * bool(cause)
    assert all(1500 < gap["ms"] < 2000 for gap in gaps)


async def test_code_runs_for_its_own_call_and_no_other():
    seen_as, calls = set(), []

    def check(call, *_):
        calls.append(call)
        seen_as.add((id(call), id(current_call.get())))
        assert current_call.get()

    async def agent(call, said):
        async def words(to):
            check(to)
            yield "Psst."

        check(call)
        calls[0].say(words(calls[0]))  # one call speaks into another
        yield "Done."

    app = offhook.App(agent, on_start=check, on_app=check, on_end=check)
    async with Conversation(app) as first, Conversation(app) as second:
        await second.say("Hello.")
        await second.send(1)
        assert await first.listen() == "Psst."
        assert current_call.get() is None
    assert len(calls) == 7 and len(seen_as) == len({observed for _, observed in seen_as}) == 2


async def test_metrics_count_what_happened():
    metrics = telemetry()
    async with seen(teller, metrics) as (caller, _):
        await caller.speak("A story.")
        await caller.listen(words=2)
        await caller.speak("No, another story.")
        await caller.listen(words=2)  # and hangs up in mid-reply, which is no barge-in
    async with seen(recording([], early=True), metrics) as (caller, _):
        await caller.speak("A latte.")
        await caller.wait(0.3)
        await caller.say("Large.")
    chat = FallbackChat(ScriptedChat(), ScriptedChat("Fine."))
    async with seen(offhook.ChatAgent(), metrics, chat=chat) as (caller, _):
        await caller.type("Hello.")
        await caller.type("Again.")
        caller.recogniser.out.put_nowait(BackendError("deaf"))
        await caller.wait(0.1)
    found = values(metrics.metrics.exposition()[0])
    expected = {
        ("offhook_calls_started_total",): 3,
        ("offhook_calls_ended_total", "caller"): 3,
        ("offhook_interruptions_total",): 1,
        ("offhook_wasted_replies_total",): 1,
        ("offhook_turn_latency_seconds_count",): 4,
        ("offhook_stage_latency_seconds_count", "voice"): 4,
        ("offhook_failovers_total", "chat"): 2,
        ("offhook_model_requests_total", "chat", "error"): 1,
        ("offhook_failures_total", "agent"): 1,
        ("offhook_failures_total", "recogniser"): 1,
    }
    assert {name: found[name] for name in expected} == expected
    assert values(telemetry().metrics.exposition()[0])["offhook_calls_started_total",] == 0


async def test_a_server_times_its_loop_only_during_calls(serve, http):
    engines = Engines(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=ScriptedChat())
    server = await serve(parrot, engines)

    async def scrape():
        async with http.get(f"{server.url}/metrics") as response:
            return values(await response.read())

    (await http.delete(f"{server.url}/v1/calls/none")).close()
    assert (await scrape())["offhook_refusals_total", "404"] == 1
    assert (await scrape())["offhook_event_loop_lag_seconds_count",] == 0
    async with asyncio.timeout(30):
        async with Caller(server.url):
            while not (found := await scrape())["offhook_event_loop_lag_seconds_count",]:
                await asyncio.sleep(0.05)
            assert found["offhook_calls",] == 1
        while (found := await scrape())["offhook_calls",]:
            await asyncio.sleep(0.05)
    await asyncio.sleep(0.5)  # two samples' time
    lag = ("offhook_event_loop_lag_seconds_count",)
    assert (await scrape())[lag] == found[lag]


@pytest.mark.parametrize(
    "exposed",
    [
        {},
        {"api_key": "k" * 32},
        {"host": "0.0.0.0"},
        {"public_url": "https://a.example"},
        {"stun_url": "stun:127.0.0.1"},
    ],
)
def test_only_a_developers_own_server_has_debug_errors(exposed):
    assert telemetry(**exposed).debug_errors == (not exposed)


class Collector(StandinChat):
    paths = ("/v1/traces",)

    async def _body(self, http):
        return await http.read()

    @property
    def spans(self):
        bodies = [ExportTraceServiceRequest.FromString(each.body) for each in self.requests]
        scopes = [s for body in bodies for each in body.resource_spans for s in each.scope_spans]
        return [span for scope in scopes for span in scope.spans]


def attributes(span):
    values = {each.key: each.value.ListFields()[0][1] for each in span.attributes}
    return {key.removeprefix("offhook."): value for key, value in values.items()}


@pytest.mark.parametrize("content", [False, True])
async def test_a_span_a_turn(content):
    async def agent(call, said):
        if "fail" in said:
            raise ValueError(said)
        async for item in (seller if "mocha" in said else teller)(call, said):
            yield item

    seller = barista()
    async with Collector(lambda _: web.Response()) as collector:
        tracing = telemetry(otlp_url=collector.url.removesuffix("/v1"), log_content=content)
        async with seen(agent, tracing) as (caller, _):
            await caller.speak("A story.")
            await caller.listen(words=2)
            await caller.say("No, a mocha.")
            await caller.say("Now fail, mocha.")
        await tracing.aclose(timeout=30)
    story, order, failed, _ = [span for span in collector.spans if span.name == "turn"]
    assert [attributes(span)["interrupted"] for span in (story, order)] == [True, False]
    facts = attributes(order)
    assert facts["call"] == "call_test" and facts["turn"] == 2 and facts["latency.total_ms"] > 0
    children = [span for span in collector.spans if span.parent_span_id == order.span_id]
    assert [span.name for span in children] == [
        *("recogniser", "chat", "tool", "chat", "tool", "chat", "voice")
    ]
    assert failed.status.message == "ValueError" and not order.status.code
    assert any(b"mocha" in request.body for request in collector.requests) == content
    assert facts.get("said") == ("No, a mocha." if content else None)


async def test_a_wasted_reply_is_part_of_its_turns_span():
    async with Collector(lambda _: web.Response()) as collector:
        tracing = telemetry(otlp_url=f"{collector.url}/traces")
        async with seen(recording([], early=True), tracing) as (caller, _):
            await caller.speak("A latte.")
            await caller.wait(0.3)
            await caller.say("Large.")
        await tracing.aclose(timeout=30)
    [turn] = [span for span in collector.spans if span.name == "turn"]
    assert attributes(turn)["wasted_replies"] == 1


LEAVING = """
import asyncio, sys
from tests.observing.test_telemetry import telemetry, parrot, seen

async def main():
    telemetry()
    assert "opentelemetry.sdk" not in sys.modules
    tracing = telemetry(otlp_url=sys.argv[1])
    async with seen(parrot, tracing) as (caller, _):
        print(await caller.say("Hello."))
    await tracing.aclose()

asyncio.run(main())
"""


async def test_a_collector_that_never_answers_holds_up_neither_a_call_nor_the_exit(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", LEAVING, url, stdout=asyncio.subprocess.PIPE, cwd=ROOT
        )
        said, _ = await asyncio.wait_for(process.communicate(), 120)
    assert said == b"You said Hello.\n" and process.returncode == 0


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "offhook.observing.spans", raising=False)
    monkeypatch.delattr(offhook.observing, "spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(OffhookError, match="needs the otel extra"):
        telemetry(otlp_url="http://127.0.0.1:4318")
