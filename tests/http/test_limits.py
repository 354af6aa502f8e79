"""Rates, deadlines and caps: each gives a quick refusal, and the server goes on."""

import asyncio
import json
import sys

import aiohttp
import pytest
from yarl import URL

from offhook.client.webrtc import Caller
from offhook.http import bodies, keepalive, rate_limit
from offhook.http.errors import Refusal
from offhook.transports import rest
from offhook.transports.realtime import socket as realtime
from tests.support.access import dial  # noqa: F401

# ruff: noqa: F811


async def exchange(server, request):
    """What the server sends to a client that writes this much and then stalls."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(server.url).port)
    writer.write(request.encode())
    try:
        return (await asyncio.wait_for(reader.read(4096), 20)).decode()
    finally:
        writer.close()


def test_a_bucket_fills_at_its_rate_and_no_further_than_its_burst():
    now = 0.0
    bucket = rate_limit.RateLimit("things", 0.25, 2, lambda: now)
    assert [bucket.take() for _ in range(4)] == [0, 0, 4, 4]
    now = 1.5
    with pytest.raises(Refusal, match="too many things") as refusal:
        bucket.check()
    assert (refusal.value.status, refusal.value.retry_after) == (429, 3)
    now = 1000.0
    assert [bucket.take() for _ in range(3)] == [0, 0, 4]


async def test_the_call_rate_covers_every_way_in(light, http, dial):
    server = await light(call_rate=0.001)
    assert (await http.get(server.url + "/readyz")).ok  # which uses none of it
    assert (await dial(server)).status == 201
    for path in ("/v1/calls", "/v1/realtime/calls"):
        refused = await dial(server, path=path)
        assert refused.status == 429 and 500 < int(refused.headers["Retry-After"]) <= 1000
    with pytest.raises(aiohttp.WSServerHandshakeError, match="429"):
        await http.ws_connect(server.url + "/v1/realtime")
    assert len(server.calls) == 1
    metrics = await (await http.get(server.url + "/metrics")).text()
    assert any('"429"' in line and line.endswith(" 3.0") for line in metrics.splitlines())


async def test_messages_past_their_rate_are_refused_and_the_call_goes_on(light, monkeypatch):
    monkeypatch.setattr(rate_limit, "MESSAGES", 0.001)
    monkeypatch.setattr(rate_limit, "MESSAGE_BURST", 3)
    async with Caller((await light()).url) as caller:
        for _ in range(2):
            caller.send({"type": "app"})
        for text in ("kept", "lost"):
            caller.send({"type": "text", "text": text})
        assert "too many messages" in (await caller.next("error"))["message"]
        assert (await caller.next("reply"))["text"] == "You said kept"


async def test_realtime_events_past_their_rate_wait_and_cost_no_heartbeat(light, http, monkeypatch):
    for name, value in {"EVENTS": 0.5, "_BURST": 1, "HEARTBEAT": 0.5}.items():
        monkeypatch.setattr(realtime, name, value)
    server = await light()
    async with http.ws_connect(server.url + "/v1/realtime", autoping=False) as socket:
        await socket.receive_json()
        for _ in range(3):
            await socket.send_json({"type": "input_audio_buffer.clear"})
        for _ in range(3):
            while (message := await socket.receive()).type is aiohttp.WSMsgType.PING:
                await socket.pong()
            assert json.loads(message.data)["type"] == "input_audio_buffer.cleared"


async def test_a_realtime_client_that_vanishes_is_dropped(light, http, monkeypatch):
    server = await light()
    monkeypatch.setattr(realtime, "HEARTBEAT", 0.5)
    async with http.ws_connect(server.url + "/v1/realtime", autoping=False):
        (session,) = server.calls.values()
        await asyncio.wait_for(session.ended.wait(), 20)
    assert session.call.end_reason == "dropped"


async def test_a_realtime_client_that_only_sends_pings_stays(light, http, monkeypatch):
    """As OpenAI's SDK does while its application is not reading."""
    assert realtime.HEARTBEAT * 1.5 > 20  # seconds between its pings
    server = await light()
    monkeypatch.setattr(realtime, "HEARTBEAT", 1.0)
    async with http.ws_connect(server.url + "/v1/realtime", autoping=False) as socket:
        (session,) = server.calls.values()
        for _ in range(20):
            await socket.ping()
            await asyncio.sleep(0.1)
        assert not session.ended.is_set()
    await asyncio.wait_for(session.ended.wait(), 20)
    assert session.call.end_reason == "caller"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")
async def test_a_realtime_client_that_tcp_gives_up_on_is_dropped(light, http, monkeypatch):
    server = await light()
    monkeypatch.setattr(keepalive, "PERIOD", 1)
    monkeypatch.setattr(keepalive, "UNANSWERED", 0)
    async with http.ws_connect(server.url + "/v1/realtime"):
        (session,) = server.calls.values()
        await asyncio.wait_for(session.ended.wait(), 20)
    assert session.call.end_reason == "dropped"


@pytest.mark.parametrize("sent", ["", "GET / HTTP/1.1\r\nHost: loc"])
async def test_a_connection_that_brings_no_request_is_closed(light, sent):
    assert await exchange(await light(header_timeout=0.05), sent) == ""


async def test_a_body_that_stalls_or_is_too_large_is_refused(light, dial, monkeypatch):
    monkeypatch.setattr(bodies, "BODY_WAIT", 0.05)
    server = await light()
    say = (await dial(server)).headers["Location"] + "/say"
    for path, kind in [
        ("/v1/calls", "application/sdp"),
        ("/v1/tokens", "application/json"),
        ("/v1/twilio/voice", "application/x-www-form-urlencoded"),
        ("/v1/realtime/calls", "application/sdp"),
        ("/v1/realtime/calls", "multipart/form-data; boundary=x"),
        ("/v1/realtime/client_secrets", "application/json"),
        (say, "application/json"),
        (say, "text/plain"),
    ]:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length:"
        assert " 408 " in await exchange(server, f"{head} 10\r\n\r\n-"), path
        if kind.startswith("application"):
            assert " 413 " in await exchange(server, f"{head} 9999999\r\n\r\n"), path


async def test_bodies_with_nothing_in_them_are_bounded_too(light, http, dial):
    server = await light()
    say = server.url + (await dial(server)).headers["Location"] + "/say"
    assert (await http.post(say, data=" " * 100_001)).status == 413
    for fields, status in [([("sdp", "")] * 2, 400), ([("sdp", " " * 70_000)], 413)]:
        form = aiohttp.FormData(fields, default_to_multipart=True)
        assert (await http.post(server.url + "/v1/realtime/calls", data=form)).status == status
    packed = {"Content-Encoding": "gzip"}
    assert (await http.post(server.url + "/v1/tokens", data="{}", headers=packed)).status == 415


async def test_headers_have_a_size_and_a_count(light):
    server = await light()
    for headers in ("A: " + "a" * 52_000, "\r\n".join(f"A{n}: a" for n in range(101))):
        request = f"GET / HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"
        assert " 400 " in await exchange(server, request)


async def test_a_call_has_only_so_many_listeners(light, http, dial):
    server = await light()
    one, other = [server.url + (await dial(server)).headers["Location"] for _ in range(2)]
    streams = [await http.get(one + "/events") for _ in range(rest.MAX_LISTENERS + 1)]
    assert [each.status for each in streams] == [200] * rest.MAX_LISTENERS + [429]
    async with http.get(other + "/events") as stream:
        assert stream.status == 200
    await http.delete(one)
    for stream in streams[:-1]:
        assert '"hangup"' in await stream.text()


async def test_a_listener_that_does_not_read_is_cut_off(light, http, dial):
    server = await light(connect_timeout=600)
    server.manager.limits.unread_events = 0.05
    stream = await http.get(server.url + (await dial(server)).headers["Location"] + "/events")
    (session,) = server.calls.values()
    listen = session.listeners[-1]
    for _ in range(64):
        listen({"type": "app", "data": "x" * 2**20})
    await asyncio.wait(server.requests, timeout=20)
    assert listen not in session.listeners and not session.ended.is_set()
    stream.close()


async def test_a_drain_lets_a_request_finish_and_takes_no_other(light, http):
    server = await light(speech_only=True)
    url, begun, go_on = server.url + "/v1/audio/speech", asyncio.Event(), asyncio.Event()

    async def body():
        begun.set()  # the server has said `100 Continue`
        yield b'{"input": '
        await go_on.wait()
        yield b'"Hello."}'

    speaking = asyncio.create_task(http.post(url, data=body(), expect100=True))
    await begun.wait()
    draining = asyncio.create_task(server.drain())
    assert (await http.post(url, json={"input": "No."})).status == 503
    assert not draining.done()
    go_on.set()
    async with await speaking as response:
        assert response.status == 200 and (await response.read()).startswith(b"RIFF")
    await draining
