"""Real calls over loopback."""

import asyncio
import gc
import json
import re
import socket
import threading

import numpy as np
import psutil
import pytest
from aiortc import RTCRtpSender, RTCSessionDescription

import offhook
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.recogniser import RecogniserOptions
from offhook.media.resampler import resample
from offhook.signaling import offer
from offhook.transports import rtc
from tests.support.calls import STORY, teller
from tests.support.light import parrot
from tests.support.standin_chat import HANG, StandinChat, delta, says
from tests.support.webrtc import SDP, all_ended, ask, offer_of, peer  # noqa: F401

# ruff: noqa: F811


async def test_a_spoken_turn_with_the_real_models(serve, say, whisper):
    async def agent(call, said):
        yield "Your table is ready by the window."

    server = await serve(agent)
    async with Caller(server.url, record=True) as caller:
        await caller.play(await say("I would like a table for dinner.", 48000))
        assert "table for dinner" in (await caller.next("transcript", final=True))["text"]
        await caller.next("reply")
        await caller.quiet(0.2)
    heard = await whisper.transcribe(resample(caller.audio, 48000, 16000), RecogniserOptions())
    assert "ready by the window" in heard.text


async def test_speech_over_the_agent_closes_the_chat_request(serve, say):
    async with StandinChat([delta(STORY + " "), HANG], says("Stopped.")) as chat:
        server = await serve(llm_url=chat.url, speculate=False)
        interruption = await say("Please stop talking now.", 48000)
        async with Caller(server.url) as caller:
            caller.send({"type": "text", "text": "A story."})
            await caller.next("word", text=" first.")
            await caller.play(interruption)
            heard = (await caller.next("interruption"))["heard"]
            await chat.requests[0].closed.wait()
            assert (await caller.next("reply"))["text"] == "Stopped."
    assert heard.startswith("One is") and "Four" not in heard
    assert chat.requests[1].body["messages"][2] == {"role": "assistant", "content": heard}


async def test_the_default_agent_answers_with_the_embedded_model(serve):
    server = await serve(llm_model="HuggingFaceTB/SmolLM2-135M-Instruct")
    async with Caller(server.url) as caller:
        caller.send({"type": "text", "text": "What is the capital of France?"})
        while "Paris" not in (await caller.next("word"))["text"]:
            assert not any(event["type"] in ("reply", "error") for event in caller.events)


@pytest.mark.parametrize("codec", ["PCMU", "PCMA", "G722"])
async def test_other_codecs(light, http, peer, codec):
    server, packets = await light(greeting="Hi."), asyncio.Queue()
    audio = peer.addTransceiver("audio")
    codecs = RTCRtpSender.getCapabilities("audio").codecs
    audio.setCodecPreferences([each for each in codecs if each.name == codec])
    rtc.Tap(audio.receiver, packets.put_nowait)
    await peer.setLocalDescription()
    response = await http.post(
        server.url + "/v1/calls", data=peer.localDescription.sdp, headers=SDP
    )
    await peer.setRemoteDescription(RTCSessionDescription(await response.text(), "answer"))
    first, second = await packets.get(), await packets.get()
    assert (first.codec, len(first.payload)) == (codec.lower(), 160)
    assert (second.timestamp - first.timestamp) % 2**32 == 160


async def test_bad_offers_are_refused_while_a_call_goes_on(light, http, peer):
    server = await light()
    no_audio = await offer_of(peer, audio=False)
    good = await offer_of(other := rtc.Peer(["127.0.0.1"]))
    await other.close()
    without = lambda word: "".join(x for x in good.splitlines(True) if word not in x)  # noqa: E731
    cases = [
        ("", 400, "not an SDP offer"),
        (b"\xff\x00{}", 400, "not an SDP offer"),
        ("v=0\r\nm=audio nonsense\r\n", 400, "malformed"),
        (no_audio, 400, "no audio"),
        (without("ice-ufrag"), 400, "ICE"),
        (without("fingerprint"), 400, "fingerprint"),
        (without("rtpmap").replace(" 9 0 8", ""), 400, ""),
        (good.replace("BUNDLE 0", "BUNDLE 7 0"), 400, "BUNDLE"),
        (good.replace("a=mid:1", "a=mid:0"), 400, "mid of its own"),
        (good.replace("m=application", "m=text"), 400, "only audio, video"),
        (re.sub(r"m=audio \d+", "m=audio 0", good), 400, "no audio"),
        (good + "a=x\r\n" * 20_000, 413, "65,536"),
    ]
    async with Caller(server.url) as caller:
        for body, status, cause in cases:
            async with http.post(server.url + "/v1/calls", data=body, headers=SDP) as response:
                assert response.status == status, cause
                assert cause in (await response.json())["error"]["message"]
        assert (await http.post(server.url + "/v1/calls", data=good)).status == 415
        caller.send("{not json")
        assert "Invalid JSON" in (await caller.next("error"))["message"]
        assert await ask(caller, "hi") == "You said hi"
        assert len(server.calls) == 1


async def test_one_agent_raising_leaves_the_other_call_alone(light):
    async def agent(call, said):
        yield f"{1 / int(said)}"

    server = await light(agent)
    async with Caller(server.url) as one, Caller(server.url) as two:
        one.send({"type": "text", "text": "0"})
        assert "ZeroDivisionError" in (await one.next("error"))["message"]
        assert await ask(two, "1") == "1.0"
        assert not any(event["type"] == "error" for event in two.events)


async def test_a_numbered_message_is_acknowledged(light):
    async with Caller((await light()).url) as caller:
        for number in ("7", None, 8):
            caller.send({"type": "app", "data": {"id": 1}, "id": number})
        assert await caller.next("ack") == {"type": "ack", "id": 8}


async def test_useless_candidates_are_passed_over(light, http):
    server = await light()

    async def signal(sdp):
        junk = "a=candidate:1 1 udp 1 nobody.local 9 typ host\r\na=candidate:\r\n"
        sdp = sdp.replace("a=candidate", junk + "a=x-was", 1).replace("\r\n", "\n")
        return await (await http.post(server.url + "/v1/calls", data=sdp, headers=SDP)).text()

    async with Caller(server.url, signal=signal) as caller:
        assert await ask(caller, "hi") == "You said hi"


async def test_a_loopback_server_keeps_to_this_machine(peer):
    sdp = (await offer_of(peer)).replace("127.0.0.1", "203.0.113.9")
    read = offer.read(sdp.encode(), "127.0.0.1")
    assert read.addresses == ["127.0.0.1"] and "a=candidate" not in read.sdp


async def test_no_stun_server_is_asked_unless_one_is_set():
    peer = rtc.Peer(["127.0.0.1"])
    gatherer = peer.addTransceiver("audio").sender.transport.transport.iceGatherer
    assert gatherer._connection.stun_server is None
    await peer.close()


async def test_media_binds_inside_the_port_range_and_says_when_it_is_full(light):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = await light(udp_ports=f"{port}-{port}")
    async with Caller(server.url) as caller:
        assert f"127.0.0.1 {port} typ host" in caller._peer.remoteDescription.sdp
        with pytest.raises(OffhookError, match=r"503.*--udp-ports"):
            await Caller(server.url).__aenter__()
        assert await ask(caller, "hi") == "You said hi"


async def test_an_offer_that_never_connects_frees_its_slot(light, http, peer):
    server = await light(max_calls=1, connect_timeout=2)
    assert (await http.get(server.url + "/readyz")).status == 200
    response = await http.post(server.url + "/v1/calls", data=await offer_of(peer), headers=SDP)
    assert response.status == 201 and response.headers["Location"].startswith("/v1/calls/")
    (session,) = server.calls.values()
    assert (await http.get(server.url + "/readyz")).status == 503
    assert (await http.get(server.url + "/healthz")).status == 200
    await all_ended(server)
    assert session.call.end_reason == "never_connected"
    assert (await http.get(server.url + "/readyz")).status == 200


async def test_fifty_callers_who_leave_mid_reply_leave_nothing_behind(light):
    async def agent(call, said):
        if said == "bye":
            call.hang_up()
        assert call.history == [{"role": "user", "content": said}]
        yield STORY

    async def leave(said):
        async with Caller(server.url) as caller:
            caller.send({"type": "text", "text": said})
            assert (await caller.next("word"))["text"] == "One"

    def resources():
        gc.collect()
        return len(asyncio.all_tasks()), threading.active_count(), psutil.Process().num_fds()

    server = await light(agent)
    await leave("hi")
    await all_ended(server)
    before = resources()
    for _ in range(10):
        await asyncio.gather(*(leave(said) for said in ["hi", "bye", "hi", "bye", "hi"]))
    await all_ended(server)
    async with asyncio.timeout(20):
        while any(np.greater(resources(), before)):
            await asyncio.sleep(0.05)


async def test_the_next_caller_gets_nothing_of_the_last(light):
    server = await light(teller)
    async with Caller(server.url) as first:
        first.send({"type": "text", "text": "A story."})
        await first.audible()
    async with Caller(server.url) as second:
        await second.play(np.zeros(24000, np.float32))
        assert second.packets and not any(packet.audible for packet in second.packets)
        assert server.calls[second.location.rpartition("/")[2]].call.history == []


async def test_the_key_and_the_start_hook_guard_calls(light, http):
    def on_start(call):
        if call.metadata.get("name") != "Ada":
            raise offhook.Rejected("members only")
        call.send("welcome")

    async def signal(sdp):
        headers = {**SDP, "Authorization": "Bearer k"}
        response = await http.post(server.url + "/v1/calls?name=Ada", data=sdp, headers=headers)
        return await response.text()

    server = await light(offhook.App(parrot, on_start=on_start), api_key="k")
    for key, refusal in [(None, "401"), ("wrong", "401"), ("k", "403.*members only")]:
        with pytest.raises(OffhookError, match=refusal):
            await Caller(server.url, key).__aenter__()
    assert not server.calls and (await http.get(server.url)).status == 200
    async with Caller(server.url, signal=signal) as caller:
        assert (await caller.next("app"))["data"] == "welcome"
        assert await ask(caller, "hi") == "You said hi"


async def test_a_backend_lists_watches_speaks_and_hangs_up(light, http):
    async def text():
        yield "Café one is here. Ca".encode()
        await caller.next("word")  # spoken before the body has ended
        yield b"f\xc3"
        yield b"\xa9 two."

    server = await light()
    async with Caller(server.url) as caller:
        url = server.url + caller.location
        (listed,) = (await (await http.get(server.url + "/v1/calls")).json())["data"]
        assert url.endswith(listed["id"])
        stream = await http.get(url + "/events")
        assert (await http.post(url + "/say", data=text())).status == 202
        assert (await caller.next("reply"))["text"] == "Café one is here. Café two."
        assert (await http.post(url + "/say", json={"text": "Bye."})).status == 202
        assert (await caller.next("reply"))["text"] == "Bye."
        for bad in ({"data": " "}, {"data": b"\xff"}, {"json": []}):
            assert (await http.post(url + "/say", **bad)).status == 400
        assert (await http.post(url + "/say", data="a" * 100_001)).status == 413
        assert (await http.delete(url)).status == 204
        assert "(api)" in await caller.closed()
        assert (await http.delete(url)).status == 404
        assert (await http.delete(f"{url}?by=caller")).status == 204
    events = [json.loads(line[5:]) for line in (await stream.text()).split("\n\n") if line]
    assert events == caller.events[-len(events) :] and len(events) > 8


async def test_only_the_named_sites_may_call_from_their_pages(light, http):
    server = await light(api_key="k", allow_origins="https://a.example/, https://b.example")
    for origin, allowed in [("https://a.example", True), ("https://c.example", False)]:
        response = await http.options(server.url + "/v1/calls", headers={"Origin": origin})
        assert response.ok == allowed
        assert (response.headers.get("Access-Control-Allow-Origin") == origin) == allowed
