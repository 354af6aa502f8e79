"""Transfers and hang-ups, against carriers that run the markup and the commands they are sent."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import offhook
from offhook.core.errors import OffhookError
from offhook.testing import ScriptedChat, tool_call
from tests.support.light import light_engines
from tests.support.phone import until
from tests.support.standin_carrier import Carrier

KINDS = ["twilio", "texml", "call control"]


async def operator(call, said):
    if said == "9":
        call.hang_up()
    elif said == "0":
        yield "Wait. "
        try:
            call.state["result"] = await call.transfer("+1 (555) 01-11")
        except OffhookError as error:
            call.state["result"] = str(error)
            yield "Sorry."
    else:
        yield f"Heard {said}"


@pytest.fixture
async def ring(serve, http):
    """Call the agent. Returns the carrier, the server, and the calls that the server starts."""

    async def ring(kind, agent=operator, engines=None, query="", **settings):
        carrier, calls = await stack.enter_async_context(Carrier(kind, http)), []
        app = offhook.App(agent, on_start=calls.append)
        server = await serve(app, engines or light_engines(), **carrier.settings, **settings)
        await carrier.call(server, query)
        await until(lambda: calls)
        return carrier, server, calls

    async with AsyncExitStack() as stack:
        yield ring


def said(call):
    return [message["content"] for message in call.history]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_transfer_follows_its_words_and_ends_the_call_once_answered(ring, kind):
    carrier, server, [call] = await ring(kind)
    await carrier.press("0#")
    await until(lambda: carrier.dialled)
    assert carrier.dialled == ["+15550111"] and carrier.frames >= 12 and not call.end_reason
    carrier.outcomes.put_nowait("answered")
    await until(lambda: call.end_reason)
    status = "ok" if kind == "call control" else "in-progress"
    assert (call.end_reason, call.state["result"]) == ("transferred", status)
    await server.drain()
    assert carrier.up and "hangup" not in carrier.commands


@pytest.mark.parametrize("kind", ["twilio", "texml"])
async def test_the_caller_is_hung_up_when_the_dialled_party_is_done(ring, kind):
    carrier, _, calls = await ring(kind)
    await carrier.press("0#")
    carrier.outcomes.put_nowait("answered")
    await until(lambda: calls[0].end_reason)
    carrier.outcomes.put_nowait("completed")
    await until(lambda: not carrier.up)
    assert len(calls) == carrier.streams == 1


@pytest.mark.parametrize("kind", [*KINDS, "call control, whose stream stops"])
async def test_after_each_failure_the_caller_is_back_in_the_same_call(ring, kind):
    carrier, server, calls = await ring(kind.partition(",")[0], max_calls=1)
    carrier.stops_stream |= "stops" in kind
    call, drain = calls[0], asyncio.create_task(server.drain())  # neither full nor draining matters
    failures = {"busy": "was busy", "no-answer": "nobody answered", "failed": "be put through"}
    for count, (outcome, words) in enumerate(failures.items(), 1):
        await carrier.press("0#")
        await until(lambda count=count: len(carrier.dialled) == count)
        frames = carrier.frames
        if not carrier.stops_stream:
            await carrier.press("5#")  # while it rings, which must not cancel the reply
        carrier.outcomes.put_nowait(outcome)
        await until(lambda count=count: said(call).count("Wait. Sorry.") == count)
        assert words in call.state["result"] and carrier.frames > frames
    await carrier.press("1#")
    await until(lambda: said(call)[-1] == "Heard 1")
    assert said(call) == [*["0", "Wait. Sorry."] * 3, "1", "Heard 1"]
    assert calls == [call] and carrier.streams == (4 if carrier.stops_stream else 1)
    await carrier.press("9#")
    await drain
    assert call.end_reason == "agent"


async def test_a_chat_model_is_told_that_the_line_was_busy(ring):
    async def put_through(call: offhook.Call) -> str:
        return await call.transfer("sip:desk@example.com")

    engines = light_engines()
    engines.chat = ScriptedChat(tool_call("put_through"), "It is busy.")
    carrier, _, [call] = await ring("twilio", offhook.ChatAgent(tools=[put_through]), engines)
    await carrier.press("0#")
    carrier.outcomes.put_nowait("busy")
    await until(lambda: call.history and said(call)[-1] == "It is busy.")
    assert carrier.dialled == ["sip:desk@example.com"]
    assert "the line was busy" in engines.chat.requests[-1][-1]["content"]


async def test_a_failure_is_apologised_for_if_its_reply_was_cancelled(ring):
    carrier, server, [call] = await ring("twilio")
    await carrier.press("0#")
    await until(lambda: carrier.dialled)
    server.calls[call.id].turn_control.cancel()
    carrier.outcomes.put_nowait("busy")
    await until(lambda: said(call)[-1].startswith("Sorry"))
    assert "result" not in call.state and not call.end_reason


@pytest.mark.parametrize("kind", KINDS)
async def test_a_caller_who_gives_up_ends_the_call(ring, kind):
    carrier, _, calls = await ring(kind)
    await carrier.press("0#")
    carrier.outcomes.put_nowait("caller left")
    await until(lambda: calls[0].end_reason and not carrier.up)
    assert calls[0].end_reason == "caller" and "hung up" in calls[0].state["result"]
    assert len(calls) == carrier.streams == 1


@pytest.mark.parametrize("kind", ["twilio", "texml"])
async def test_a_caller_whose_call_has_gone_gets_a_new_one(ring, kind):
    carrier, server, calls = await ring(kind, query="?shop=a+%26+b")
    await carrier.press("0#")
    await until(lambda: carrier.dialled)
    server.calls[calls[0].id].end("api")
    await until(lambda: not server.phones.legs)
    carrier.outcomes.put_nowait("no-answer")
    await until(lambda: len(calls) == 2)
    assert calls[1].metadata == {**calls[0].metadata, "transfer_failed": "no-answer"}
    assert calls[1].metadata["shop"] == "a & b"


async def test_a_transfer_of_which_nothing_is_heard_frees_its_place(ring, caplog):
    carrier, server, [call] = await ring("twilio")
    server.manager.limits.transfer_outcome = 0.05
    await carrier.press("0#")
    await until(lambda: call.end_reason)
    assert call.end_reason == "transferred" and "did not say how" in caplog.text


@pytest.mark.parametrize(
    "refusals, tries, failed",
    [
        ([], 1, False),
        ([(503, "10007"), (429, "10011")], 3, False),
        ([(422, "90018")], 1, False),  # the caller was quicker
        ([(500, "10007")] * 3, 3, True),
        ([(401, "10009")], 1, True),
    ],
)
async def test_a_hang_up_under_call_control(ring, http, caplog, refusals, tries, failed):
    carrier, server, _ = await ring("call control")
    carrier.refusals += refusals
    await carrier.press("9#")
    await until(lambda: not server.phones.legs)
    assert carrier.commands == ["hangup"] * tries
    assert ("the hang-up failed" in caplog.text) == failed
    assert ('source="hang-up"' in await (await http.get(server.url + "/metrics")).text()) == failed


async def test_call_control_with_no_way_to_hang_up_is_refused(serve):
    with pytest.raises(OffhookError, match="--telnyx-stream-token needs --telnyx-api-key"):
        await serve(operator, light_engines(), telnyx_stream_token="token")
