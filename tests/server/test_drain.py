"""A drain lets what has begun finish, and takes nothing new."""

import asyncio
import signal
import sys
import uuid
from xml.etree import ElementTree

import pytest

import offhook
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.settings import Settings
from offhook.transports.phone import audiosocket
from tests.support.light import light_engines
from tests.support.phone import FORM, START, agent, keys, until, upgrade

LIGHT = """
import asyncio
import os
import sys
import offhook
from offhook.server.engine_loader import Engines
from offhook.testing import ScriptedChat
from offhook.testing.speech import ToldRecogniser, ToneVoice

async def agent(call, said):
    yield said

def compute():
    import torch
    print("loading", flush=True)
    while True:
        torch.ones(200, 200).sum()

async def for_ever(*_):
    await offhook.core.functions.invoke(compute)

if sys.argv[2] == "slow":
    Engines.load = for_ever
async def on_end(call):
    print("in the end hook", flush=True)
    await asyncio.to_thread(os.read, 0, 1)
    print("the end hook has finished", flush=True)

if sys.argv[2] == "hook":
    agent = offhook.App(agent, on_end=on_end)
engines = dict(synthesizer=ToneVoice(), recogniser=ToldRecogniser(), chat=ScriptedChat())
offhook.serve(agent, **engines, port=0, greeting="", drain_timeout=sys.argv[1])
"""


async def draining(server):
    task = asyncio.create_task(server.drain())
    await server.manager.draining.wait()
    return task


async def lasts(task):
    return not (await asyncio.wait([task], timeout=0.3))[0]


async def test_a_call_goes_on_under_control_while_new_ones_are_refused(serve, http):
    server = await serve(agent, light_engines(), node="a-1")
    async with Caller(server.url) as caller:
        assert caller.location.startswith("/v1/calls/call_a-1_")
        drain = await draining(server)
        for path, status in [("/readyz", 503), ("/healthz", 200), ("/v1/calls", 200)]:
            assert (await http.get(server.url + path)).status == status
        with pytest.raises(OffhookError, match=r"\(503\).*shutting down"):
            await Caller(server.url).__aenter__()
        assert await upgrade(http, server.url + "/v1/twilio/stream") == 503
        assert (await http.post(server.url + "/v1/audio/speech", json={"input": "a"})).status == 503
        assert (await http.post(f"{server.url}{caller.location}/say", data="Bye.")).status == 202
        assert (await caller.next("word"))["text"].strip() == "Bye."
        assert await lasts(drain)
        assert (await http.delete(server.url + caller.location)).status == 204
        await drain


async def test_a_call_in_its_start_hook_is_waited_for(serve):
    entered, leave = asyncio.Event(), asyncio.Event()

    async def on_start(call):
        entered.set()
        await leave.wait()

    async def call():
        async with Caller(server.url) as caller:
            caller.send({"type": "text", "text": "hi"})
            return await caller.next("word")

    server = await serve(offhook.App(agent, on_start=on_start), light_engines())
    calling = asyncio.create_task(call())
    await entered.wait()
    drain = await draining(server)
    assert await lasts(drain)
    leave.set()
    assert (await calling)["text"].strip() == "Heard"
    await drain


async def test_a_speech_request_is_waited_for(serve, http):
    engines, go_on = light_engines(), asyncio.Event()
    tone = engines.synthesizer.stream

    async def held(clauses, options):
        async for delta in tone(clauses, options):
            yield delta
            await go_on.wait()

    engines.synthesizer.stream = held
    server = await serve(agent, engines)
    body = {"input": "One two three four.", "response_format": "pcm"}
    asking = asyncio.ensure_future(http.post(server.url + "/v1/audio/speech", json=body))
    await until(lambda: engines.synthesizer.open_streams)
    drain = await draining(server)
    assert await lasts(drain)
    go_on.set()
    assert len(await (await asking).read()) >= 48_000  # four words
    await drain


@pytest.mark.parametrize("node", [None, "n1"])
@pytest.mark.parametrize("carrier", ["twilio", "telnyx"])
async def test_an_announced_stream_is_waited_for_and_let_in(serve, http, carrier, node):
    server = await serve(agent, light_engines(), node=node, connect_timeout=60)
    voice = f"{server.url}/v1/{carrier}/voice"
    markup = await (await http.post(voice, data=FORM)).text()
    url = ElementTree.fromstring(markup).find("Connect/Stream").get("url")
    assert ("/stream/n1" in url) == bool(node)
    drain = await draining(server)
    assert await lasts(drain)
    assert (await http.post(voice, data=FORM)).status == 503
    async with http.ws_connect(url) as stream:
        await stream.send_json(START)
        await keys(stream, "1#")
        assert (await stream.receive_json())["event"] == "media" and not drain.done()
    await drain


async def test_an_announced_audiosocket_is_let_in(serve, http):
    server = await serve(agent, light_engines(), audiosocket_port=0, connect_timeout=60)
    ticket = await (await http.post(server.url + "/v1/asterisk/calls")).text()
    drain = await draining(server)
    assert await lasts(drain)
    _, writer = await asyncio.open_connection("127.0.0.1", server.phones.audiosocket_port)
    writer.write(audiosocket.pack(audiosocket.ID, uuid.UUID(ticket).bytes))
    await until(lambda: server.calls)
    writer.close()
    await drain


async def test_a_stream_that_never_comes_is_given_up(serve, http):
    server = await serve(agent, light_engines(), connect_timeout=0.2)
    assert (await http.post(server.url + "/v1/twilio/voice", data=FORM)).status == 200
    await asyncio.wait_for(server.drain(), 30)


async def test_calls_have_a_greatest_length_and_rate(serve, http):
    ended = []
    app = offhook.App(agent, on_end=lambda call: ended.append(call.end_reason))
    server = await serve(app, light_engines(), max_call_length=0.2, call_rate=0.001)
    async with http.ws_connect(server.url + "/v1/twilio/stream") as stream:
        await stream.send_json(START)
        await until(lambda: ended)
    assert ended == ["too_long"]
    with pytest.raises(OffhookError, match=r"\(429\)"):
        await Caller(server.url).__aenter__()


def test_instructions_that_would_be_ignored_are_refused():
    with pytest.raises(OffhookError, match="for the default agent"):
        offhook.serve(agent, instructions="Be brief.")


@pytest.fixture
async def process():
    started = []

    async def process(drain_timeout, loading="quick"):
        pipe = asyncio.subprocess.PIPE
        arguments = sys.executable, "-c", LIGHT, str(drain_timeout), loading
        pipes = {"stdin": pipe, "stdout": pipe, "stderr": pipe}
        started.append(await asyncio.create_subprocess_exec(*arguments, **pipes))
        return started[-1], (await started[-1].stdout.readline()).decode().split()[-1]

    yield process
    for each in started:
        if each.returncode is None:
            each.kill()
        await each.communicate()


async def exits_cleanly(server):
    _, errors = await asyncio.wait_for(server.communicate(), 60)
    return server.returncode == 0 and b"Traceback" not in errors


@pytest.mark.parametrize("ending", ["caller", "deadline", "SIGTERM", "SIGINT"])
async def test_sigterm_drains_until(process, ending):
    server, url = await process(0.5 if ending == "deadline" else "")
    async with Caller(url) as caller:
        server.terminate()
        while b"draining" not in (line := await server.stderr.readuntil()):
            pass
        if ending != "deadline":
            assert float(line.split(b"up to ")[1].split()[0]) > Settings().max_call_length
        if ending.startswith("SIG"):
            server.send_signal(getattr(signal, ending))
        if ending == "caller":
            caller.send({"type": "text", "text": "Still here."})
            assert (await caller.next("reply"))["text"] == "Still here."
        else:
            assert (await caller.next("hangup"))["reason"] == "shutdown"
    assert await exits_cleanly(server)


@pytest.mark.parametrize("forced", [False, True])
async def test_a_stop_waits_for_an_end_hook_unless_it_is_forced(process, forced):
    server, url = await process("", "hook")
    async with Caller(url) as caller:
        server.send_signal(signal.SIGINT)
        assert (await caller.next("hangup"))["reason"] == "shutdown"
    assert b"in the end hook" in await server.stdout.readline()
    if forced:
        server.send_signal(signal.SIGINT)
    else:
        server.stdin.write(b"\n")
    assert (b"has finished" in await server.stdout.read()) != forced
    assert await exits_cleanly(server)


@pytest.mark.parametrize("loading", ["quick", "slow"])
async def test_with_no_calls_sigterm_exits_without_waiting(process, loading):
    server, _ = await process(600, loading)
    server.terminate()
    assert await exits_cleanly(server)
