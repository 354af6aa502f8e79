"""Whole calls through services that are strict, busy or odd. The wordings are the services' own."""

import asyncio
import email.utils
import json
import time
from contextlib import aclosing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import offhook
from offhook.core.capabilities import Capabilities
from offhook.core.errors import BackendError
from offhook.engines.fallback import NO_TOOLS, FallbackChat
from offhook.engines.service import Refused, Service
from offhook.llm.endpoint import MEMORY, ChatEndpoint
from offhook.llm.request import ANSWER_NOW, WITHHELD
from offhook.testing import Conversation, ScriptedChat
from offhook.testing.clock import VirtualClock
from tests.support import chat_rules as rules
from tests.support.standin_chat import DONE, HANG, StandinChat, calls, delta, refusal, says

HELLO = [{"role": "user", "content": "Hello"}]
GREETING = "Welcome to Luigi's."
STORY = "Once upon a time there lived a very small dog who liked long walks by the sea."
SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}


def price(drink: str) -> str:
    return "three euros"


def service_at(llm, **options):
    return aclosing(Service("the chat service", llm.url, **options))


async def text_of(chat, messages=HELLO, tools=()):
    return "".join([item async for item in chat.stream(messages, tools) if isinstance(item, str)])


def refusing(condition, response, script=None):
    return lambda body: response if condition(body) else script or says("Fine.")


def a_model(body):
    """It calls the tool that the caller names, in the way that it was offered."""
    last = body["messages"][-1]["content"]
    name = last.rpartition("Use ")[2].strip(".") if last.split()[-2:-1] == ["Use"] else None
    if not name:
        return says(STORY if last.endswith("A story.") else "Fine.")
    arguments = '{"drink": "tea"}' if name == "price" else "{}"
    if "tools" in body:
        return [delta("Wait."), *calls(name, arguments, id="call_0")]
    return says(f'Wait.<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>')


@pytest.mark.parametrize("service", rules.SERVICES)
async def test_a_call_with_a_greeting_a_barge_in_tools_and_a_hand_off(service):
    def pass_on(call: offhook.Call):
        call.hand_off(offhook.ChatAgent("You have no tools."))

    agent = offhook.ChatAgent("Sell.", tools=[price, pass_on], filler="", max_messages=12)
    async with (
        StandinChat(rules.strictly(service, a_model)) as llm,
        Conversation(agent, llm_url=llm.url, greeting=GREETING) as caller,
    ):
        assert await caller.listen() == GREETING
        assert await caller.type("Hello.") == "Fine."
        assert GREETING in json.dumps(llm.requests[-1].body)
        assert await caller.type("Use price.") == "Wait. Fine."
        await caller.speak("A story.")
        await caller.listen(words=3)
        assert await caller.say("Stop that now.") == "Fine."
        learned = len(llm.requests)
        for _ in range(3):
            assert await caller.type("Use price.") == "Wait. Fine."
        assert len(llm.requests) == learned + 6
        assert await caller.type("Use pass_on.") == "Wait. Fine."
        assert await caller.type("Thanks.") == "Fine."
    assert "three euros" in json.dumps(llm.requests[-1].body)


def signed_call():
    call = {"index": 0, "id": "sig:1", "function": {"name": "price", "arguments": '{"drink":"a"}'}}
    detail = {"type": "reasoning.text", "index": 0}
    return [
        delta(reasoning_content="ha", reasoning_details=[detail | {"text": "a"}]),
        delta(reasoning_content="ha", reasoning_details=[detail | {"text": "b", "signature": "s"}]),
        delta(tool_calls=[call]),
        delta(tool_calls=[{"index": 0, "extra_content": SIGNED}], finish="tool_calls"),
    ]


async def test_what_a_service_attaches_goes_back_in_this_turn_and_later_ones():
    answer = [delta(reasoning_content="So."), delta("Three."), delta("", "stop", extra=SIGNED)]
    async with (
        StandinChat(signed_call(), answer, says("Bye.")) as llm,
        Conversation(offhook.ChatAgent(tools=[price], filler=""), llm_url=llm.url) as caller,
    ):
        assert [await caller.type("Tea?"), await caller.type("Bye.")] == ["Three.", "Bye."]
    for request in llm.requests[1:]:
        asked = request.body["messages"][2]
        assert asked["reasoning_content"] == "haha"
        detail = {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}
        assert asked["reasoning_details"] == [detail]
        [call] = asked["tool_calls"]
        assert (call["id"], call["extra_content"]) == ("sig:1", SIGNED)
    said = {"role": "assistant", "content": "Three.", "reasoning_content": "So.", "extra": SIGNED}
    assert llm.requests[2].body["messages"][4] == said
    assert "signature" not in json.dumps(caller.call.history)


async def test_attachments_do_not_go_to_the_fallback():
    async with (
        StandinChat(signed_call(), refusal("down", 503), says("Back.")) as first,
        StandinChat(rules.strictly(rules.anthropic, says("Fine."))) as second,
        service_at(first) as one,
        service_at(second) as other,
    ):
        chat = FallbackChat(ChatEndpoint(one, patient=False), ChatEndpoint(other))
        async with Conversation(offhook.ChatAgent(tools=[price], filler=""), chat=chat) as caller:
            assert [await caller.type("Tea?"), await caller.type("And?")] == ["Fine.", "Back."]
    assert len(second.requests) == 1
    assert first.requests[2].body["messages"][2]["tool_calls"][0]["extra_content"] == SIGNED


async def test_an_attachment_that_its_service_refuses_is_left_out():
    words = "'messages.2' : property 'reasoning_details' is unsupported"
    picky = refusing(lambda body: "reasoning_details" in str(body), refusal(words))
    async with (
        StandinChat(signed_call(), picky) as llm,
        Conversation(offhook.ChatAgent(tools=[price], filler=""), llm_url=llm.url) as caller,
    ):
        assert await caller.type("Tea?") == "Fine."
    assert llm.requests[-1].body["messages"][2]["reasoning_content"] == "haha"


def pydantic_error(field):
    detail = {"type": "extra_forbidden", "loc": ["body", field], "input": "context length"}
    detail["msg"] = "Extra inputs are not permitted"
    return web.json_response({"object": "error", "message": {"detail": [detail]}}, status=422)


@pytest.mark.parametrize(
    ("field", "response"),
    [
        ("stream_options", refusal("Unrecognized request argument supplied: stream_options")),
        ("stream_options", pydantic_error("stream_options")),
        ("stream_options", refusal("Bad request")),
        ("stream", refusal("Your organization must be verified to stream this model.")),
        ("temperature", refusal("Unsupported value: 'temperature' does not support 0.2")),
        ("seed", web.json_response([{"error": {"message": 'Unknown name "seed"'}}], status=400)),
        (
            "max_tokens",
            refusal("'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        ),
        ("tools", refusal("registry/library/gemma3:1b does not support tools")),
        ("tools", refusal('"auto" tool choice requires --enable-auto-tool-choice')),
        ("tools", refusal("No endpoints found that support tool use.", 404)),
        ("tools", refusal("tools param requires --jinja flag", 500)),
        ("tools", refusal("Function calling is not enabled for models/gemma-3-27b-it")),
        ("system", refusal("Developer instruction is not enabled for models/gemma-3-27b-it")),
        ("system", refusal("Unsupported value: 'messages[0].role' does not support 'system'")),
        ("system", refusal("System role not supported", 500)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_a_service_does_not_take_is_left_out_and_remembered(field, response):
    def has_it(body):
        return field in body or body["messages"][0]["role"] == field

    options, clock = {"temperature": 0.2, "seed": 1, "max_tokens": 9}, VirtualClock()
    messages = [{"role": "system", "content": "Sell."}, *HELLO]
    tools = [{"type": "function", "function": {"name": "price"}}]
    async with StandinChat(refusing(has_it, response)) as llm, service_at(llm) as service:
        chat = ChatEndpoint(service, options, clock=clock)
        assert [await text_of(chat, messages, tools) for _ in range(2)] == ["Fine."] * 2
        assert len(llm.requests) == 3
        sent = llm.requests[-1].body
        assert options.keys() - {field} <= sent.keys() and "Sell." in str(sent)
        assert "price" in str(sent) and 9 in sent.values()
        clock.advance(MEMORY + 1)
        await text_of(chat, messages, tools)
        assert len(llm.requests) == 5


@pytest.mark.parametrize(
    "response",
    [
        refusal("This model's maximum context length is 4096 tokens."),
        refusal("prompt is too long: 208310 tokens > 200000 maximum"),
        refusal("The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        refusal("Prompt contains 9 tokens, too large for model with 8 maximum context length"),
        refusal("the request exceeds the available context size, try increasing it"),
        refusal("Request too large for gpt-4o on tokens per min (TPM)", 429),
        web.Response(status=413, text="<html>", content_type="text/html"),
        [{"error": {"code": 400, "message": "Input is too long for requested model."}}],
    ],
    ids=range(8),
)
async def test_a_call_outgrows_the_context(response):
    def catalogue() -> str:
        return "tea " * 5000

    def model(body):
        return response if len(json.dumps(body)) > 3000 else a_model(body)

    agent = offhook.ChatAgent("Sell.", tools=[catalogue], filler="")
    async with StandinChat(model) as llm, Conversation(agent, llm_url=llm.url) as caller:
        for n in range(20):
            assert await caller.type(f"Turn {n}. " + "word " * 30) == "Fine."
        assert len(llm.requests) <= 22
        assert "Sell." in str(llm.requests[-1].body) and "Turn 18." in str(llm.requests[-1].body)
        assert await caller.type("Use catalogue.") == "Wait. Fine."
        assert await caller.type("Thanks.") == "Fine."


@pytest.mark.parametrize(
    "response",
    [
        refusal("The prompt triggered Azure OpenAI's content management policy."),
        refusal("Content Exists Risk"),
        refusal("Your input was flagged for violence", 403),
        refusal("Something that no service is known to say"),
        [delta(finish="content_filter"), DONE],
        [delta(finish="PROHIBITED_CONTENT"), DONE],
    ],
    ids=range(6),
)
@pytest.mark.parametrize("source", ["caller", "model", "tool"])
async def test_a_refused_message_does_not_fail_the_turns_after_it(response, source):
    def look() -> str:
        return "poison"

    def model(body):
        if "poison" in str(body["messages"]):
            return response
        return says("Some poison.") if "Swear" in body["messages"][-1]["content"] else a_model(body)

    bad = {"caller": "Some poison.", "model": "Swear.", "tool": "Use look."}[source]
    agent = offhook.ChatAgent("Sell.", tools=[look], filler="")
    async with StandinChat(model) as llm, Conversation(agent, llm_url=llm.url) as caller:
        for said in ("I am Ada.", bad, "Sorry."):
            assert await caller.type(said)
        before = len(llm.requests)
        assert await caller.type("Go on.") == "Fine."
    [last] = [request.body for request in llm.requests[before:]]
    assert all(kept in str(last) for kept in ("I am Ada.", "Sorry.", WITHHELD))
    assert {"tools", "stream_options"} <= last.keys() and last["messages"][0]["role"] == "system"


@pytest.mark.parametrize(
    ("response", "times"),
    [
        *((refusal("Your input was flagged"), times) for times in (1, 2, 3)),
        *((refusal("A passing fault with a 400"), times) for times in (1, 2, 3)),
        (refusal("prompt is too long"), 1),
        (refusal("invalid_request_error: max_tokens or model output limit was reached"), 1),
        (refusal("Invalid value: 'tools are not supported'"), 1),
        (refusal("Invalid 'tools[0].function.description': string too long."), 1),
        (refusal("Request too large for gpt-4o", 429, Retry_After=30), 99),
    ],
    ids=range(11),
)
async def test_one_calls_cure_does_not_change_another_calls_request(response, times):
    async def body_sent(*scripts):
        llm.scripts, llm.requests = scripts, []
        agent = offhook.ChatAgent("Sell.", tools=[price])
        async with Conversation(agent, chat=chat, greeting=GREETING, strict=False) as caller:
            await caller.listen()
            await caller.type("Tools are not supported. " * 40)
        return llm.requests[0].body

    async with StandinChat() as llm, service_at(llm) as service:
        chat = ChatEndpoint(service, {"max_tokens": 99})
        before = await body_sent(*[response] * times, says("Fine."))
        assert len(llm.requests) > 1 and not chat.throttled
        assert await body_sent(says("Fine.")) == before


async def test_what_a_service_says_of_itself_serves_every_call():
    words = refusal("Unrecognized request argument supplied: stream_options")
    picky = refusing(lambda body: "stream_options" in body, words)
    async with StandinChat(picky) as llm, service_at(llm) as service:
        chat = ChatEndpoint(service)
        for _ in range(2):
            async with Conversation(offhook.ChatAgent(), chat=chat) as caller:
                assert await caller.type("Hello.") == "Fine."
    assert len(llm.requests) == 3


@pytest.mark.parametrize(
    "words",
    [
        "Invalid 'tools[0].function.description': string too long.",
        "Invalid 'tools': array too long. Expected an array with maximum length 128",
        "Invalid schema for function 'price': 'x' is not a 'regex'.",
    ],
)
async def test_tools_that_a_service_refuses_still_run(words):
    async with (
        StandinChat(lambda body: refusal(words) if "tools" in body else a_model(body)) as llm,
        Conversation(offhook.ChatAgent(tools=[price], filler=""), llm_url=llm.url) as caller,
    ):
        assert await caller.type("Use price.") == "Wait. Fine."
    assert len(llm.requests) == 3 and "three euros" in str(llm.requests[-1].body)


async def test_one_calls_refused_reply_does_not_send_the_others_to_the_fallback():
    filtered = [delta("It is"), {"error": {"code": 400, "message": "Output blocked"}}]
    async with StandinChat(filtered, says("Fine.")) as llm, service_at(llm) as service:
        chat = FallbackChat(ChatEndpoint(service, patient=False), ScriptedChat("Spare."))
        with pytest.raises(Refused):
            await text_of(chat)
        assert await text_of(chat) == "Fine."


@pytest.mark.parametrize(
    "first",
    [
        [delta(finish="stop"), DONE],
        [delta(reasoning="Hm"), delta(finish="length"), DONE],
        [delta(finish="function_call_filter: MALFORMED_FUNCTION_CALL"), DONE],
        [*calls("price", '{"drink": "te')[:1], delta(finish="length"), DONE],
        says('<tool_call>{"name": oops}</tool_call>'),
        web.json_response({"error": {"code": "tool_use_failed", "message": "Oh"}}, status=400),
    ],
    ids=range(6),
)
async def test_an_empty_or_malformed_reply_is_asked_for_again(first):
    async with (
        StandinChat(first, says("Fine.")) as llm,
        Conversation(offhook.ChatAgent(tools=[price]), llm_url=llm.url) as caller,
    ):
        assert [await caller.type("Tea?"), await caller.type("And?")] == ["Fine."] * 2
    assert [ANSWER_NOW in str(request.body) for request in llm.requests] == [False, True, False]
    assert not caller.tool_calls


@pytest.mark.parametrize("end", [[delta(finish="length")], [delta(finish="content_filter")], []])
async def test_a_reply_that_stops_early_is_still_a_reply(end):
    async with StandinChat([delta("It is"), *end, DONE]) as llm, service_at(llm) as service:
        assert await text_of(ChatEndpoint(service)) == "It is"


async def test_nothing_more_to_say_after_a_tool_is_no_error():
    scripts = [delta("Done."), *calls("price", '{"drink": "a"}')], [delta(finish="stop"), DONE]
    async with (
        StandinChat(*scripts) as llm,
        Conversation(offhook.ChatAgent(tools=[price], filler=""), llm_url=llm.url) as caller,
    ):
        assert await caller.type("Tea?") == "Done."


@pytest.mark.parametrize(
    "first",
    [
        *(refusal("busy", status) for status in (408, 500, 502, 503, 529)),
        [{"error": {"type": "overloaded_error", "message": "Overloaded"}}],
        [delta(finish="insufficient_system_resource")],
        [delta("")],
    ],
    ids=range(8),
)
async def test_a_passing_fault_gets_one_retry(first):
    async with StandinChat(first, says("Fine."), first) as llm, service_at(llm) as service:
        chat = ChatEndpoint(service)
        assert await text_of(chat) == "Fine."
        with pytest.raises(BackendError):
            await text_of(chat)
    assert len(llm.requests) == 4 and llm.requests[0].body == llm.requests[1].body


@pytest.mark.parametrize(
    ("response", "requests"),
    [
        (refusal("Incorrect API key provided", 401), 1),
        (refusal("API key not valid. Please pass a valid API key."), 1),
        (refusal("The model `gpt-9` does not exist", 404), 1),
        (web.json_response({"error": {"code": "insufficient_quota"}}, status=429), 1),
        (refusal("You have reached your specified API usage limits."), 1),
        (refusal("Never"), 3),
    ],
    ids=range(6),
)
async def test_a_refusal_with_no_cure_is_reported_and_teaches_nothing(response, requests):
    async with StandinChat(*[response] * requests, says("Hi")) as llm, service_at(llm) as service:
        chat = ChatEndpoint(service)
        with pytest.raises(BackendError, match=f"answered {response.status}"):
            await text_of(chat)
        assert await text_of(chat) == "Hi"
    assert llm.requests[0].body == llm.requests[requests].body


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def test_after_a_429_every_request_waits_as_long_as_it_says():
    clock = VirtualClock()
    async with (
        StandinChat(refusal("slow down", 429, Retry_After=1), says("Fine.")) as llm,
        service_at(llm) as service,
    ):
        chat = ChatEndpoint(service, clock=clock)
        first = asyncio.create_task(text_of(chat))
        await until(lambda: chat.throttled)
        second = asyncio.create_task(text_of(chat))
        clock.advance(0.9)
        assert not (await asyncio.wait([first, second], timeout=0.1))[0]
        assert len(llm.requests) == 1
        clock.advance(0.2)
        assert await asyncio.gather(first, second) == ["Fine."] * 2 and not chat.throttled


async def test_a_pause_longer_than_the_timeout_fails_at_once_and_sends_nothing():
    async with StandinChat(refusal("no", 429, Retry_After=30)) as llm, service_at(llm) as service:
        chat = ChatEndpoint(service, clock=VirtualClock())
        for cause in ("answered 429", "30 s remain"):
            with pytest.raises(BackendError, match=cause):
                await text_of(chat)
    assert len(llm.requests) == 1


@pytest.mark.parametrize("throttled", [False, True])
async def test_no_reply_begins_early_while_the_service_is_throttled(throttled):
    chat = ScriptedChat("Fine.")
    chat.throttled = throttled
    async with Conversation(offhook.ChatAgent(), chat=FallbackChat(chat, ScriptedChat())) as caller:
        await caller.speak("A tea.")
        await caller.wait(0.3)
        assert len(chat.requests) == (not throttled)
        assert await caller.listen() == "Fine."


async def test_retry_after_in_each_of_its_forms():
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    forms = [{"Retry_After_Ms": 250, "Retry_After": 1}, {"Retry_After": date}, {"Retry_After": "x"}]
    waits = []
    async with StandinChat(*(refusal("no", 429, **f) for f in forms)) as llm, service_at(llm) as it:
        for _ in forms:
            with pytest.raises(Refused) as raised:
                await it.post("chat/completions", json={}).__aenter__()
            waits.append(raised.value.retry_after)
    assert waits == [0.25, pytest.approx(3600, abs=120), None]


async def test_a_fallback_with_no_tools_answers_and_never_keeps_the_primary_out():
    spare = ScriptedChat("Not now.")
    spare.capabilities = Capabilities(tools=False)
    async with (
        StandinChat([HANG], calls("price", '{"drink": "tea"}'), says("Three.")) as llm,
        service_at(llm, first_byte=0.6) as service,
    ):
        chat = FallbackChat(ChatEndpoint(service, patient=False), spare)
        async with Conversation(offhook.ChatAgent(tools=[price], filler=""), chat=chat) as caller:
            assert [await caller.type("Tea?"), await caller.type("Now?")] == ["Not now.", "Three."]
    assert spare.requests[0][-1]["content"] == NO_TOOLS


@pytest.mark.parametrize("status", [200, 500])
async def test_a_body_that_trickles_does_not_outlast_the_deadline(status):
    async def trickle(request):
        await (response := web.StreamResponse(status=status)).prepare(request)
        for _ in range(3000):
            await response.write(b" ")
            await asyncio.sleep(0.02)
        finished.set()

    app, finished = web.Application(), asyncio.Event()
    app.router.add_post("/v1/slow", trickle)
    async with (
        TestServer(app) as server,
        aclosing(Service("it", str(server.make_url("/v1")), first_byte=0.5)) as service,
    ):
        with pytest.raises(BackendError, match=r"within 0.5 s|answered 500"):
            async with service.post("slow") as response:
                await response.read()
        assert not finished.is_set()
