"""The calling client, against a bare peer that beeps after each sound that it hears."""

import asyncio
import json
from fractions import Fraction

import av
import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from aiortc import MediaStreamTrack, RTCSessionDescription

from offhook.client import clips
from offhook.client.caller import PACKET_SAMPLES, SAMPLE_RATE
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.media import files
from offhook.media.codecs import Decoder, Encoder
from offhook.transports import rtc

TONE = (0.3 * np.sin(np.arange(10 * PACKET_SAMPLES) * 2 * np.pi * 400 / SAMPLE_RATE)).astype(
    np.float32
)
SILENCE = np.zeros_like(TONE)


class Beeper(MediaStreamTrack):
    kind = "audio"

    def __init__(self, answers):
        super().__init__()
        self.answers, self.countdown, self.sent = answers, 0, 0
        self.encoder, self.decoder = Encoder(), Decoder("opus", SAMPLE_RATE)

    def on_packet(self, packet):
        if self.answers and self.decoder.decode(packet.payload).std() > 0.05:
            self.countdown = 25

    async def recv(self):
        await asyncio.sleep(0.02)
        self.countdown -= 1
        self.sent += PACKET_SAMPLES
        packet = av.Packet(
            self.encoder.encode(TONE[:PACKET_SAMPLES] if 0 < self.countdown < 6 else None)
        )
        packet.pts, packet.time_base = self.sent, Fraction(1, SAMPLE_RATE)
        return packet


@pytest.fixture
async def url():
    """Echoes events and hangs up on "bye". With the key "deaf", it never beeps."""
    peers = []

    async def call(request):
        key = request.headers.get("Authorization")
        if key == "Bearer wrong":
            return web.json_response({"error": {"message": "bad\nkey"}}, status=401)
        if key == "Bearer nonsense":
            return web.Response(text="<html>")
        peers.append(peer := rtc.Peer(["127.0.0.1"]))
        beeper = Beeper(answers=key != "Bearer deaf")
        rtc.Tap(peer.addTransceiver(beeper).receiver, beeper.on_packet)

        @peer.on("datachannel")
        def echo(channel):
            channel.send(json.dumps({"type": "reply", "text": "Hello\x1b[2J"}))
            channel.on("message", lambda m: channel.close() if m == "bye" else channel.send(m))

        await peer.setRemoteDescription(RTCSessionDescription(await request.text(), "offer"))
        await peer.setLocalDescription(await peer.createAnswer())
        return web.Response(text=peer.localDescription.sdp, status=201)

    app = web.Application()
    app.router.add_post("/v1/calls", call)
    async with Server(app) as server:
        yield str(server.make_url(""))
    for peer in peers:
        await peer.close()


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "GREETING_WAIT", 0.1)
    files.write(tmp_path / "tone.wav", np.concatenate([TONE, SILENCE]), SAMPLE_RATE)
    return tmp_path / "tone.wav"


async def test_sound_goes_both_ways_and_is_timed(url):
    async with Caller(url, record=True) as caller:
        said = await caller.play(np.concatenate([SILENCE, TONE[:PACKET_SAMPLES], SILENCE]))
        assert said.first == said.last  # the silence around it is not speech
        first = await caller.audible(said.last)
        assert said.last < first <= await caller.quiet(0.2)
        assert np.abs(caller.audio).max() == pytest.approx(0.3, abs=0.1)


async def test_events_are_read_once_and_a_wait_ends_with_the_call(url):
    async with Caller(url) as caller:
        for n in (1, 2):
            caller.send({"type": "app", "data": n})
        assert (await caller.next("app", data=2))["data"] == 2
        assert (await caller.next("app"))["data"] == 1
        caller.send("bye")
        with pytest.raises(OffhookError, match="ended the call"):
            await caller.next("app")


@pytest.mark.parametrize(
    ("key", "cause"), [("wrong", r"refused the call \(401\): bad key$"), ("nonsense", "valid SDP")]
)
async def test_a_refusal_is_one_line(url, key, cause):
    with pytest.raises(OffhookError, match=cause):
        async with Caller(url, key):
            pass


async def test_one_call_prints_its_transcript(url, clip, capsys):
    assert await clips.run(url, [clip]) == 0
    out = capsys.readouterr().out
    assert "agent:  Hello" in out and "wait:" in out and "\x1b" not in out


async def test_many_calls_print_a_summary(url, clip, capsys):
    assert await clips.run(url, [clip], calls=3) == 0
    assert "3 calls, 0 failed; 3 of 3 turns answered" in capsys.readouterr().out


async def test_failures_are_named(url, clip, capsys, monkeypatch, unused_tcp_port):
    monkeypatch.setattr(clips, "ANSWER_WAIT", 0.2)
    assert await clips.run(url, [clip], key="deaf") == 1
    assert "no answer to tone.wav" in capsys.readouterr().err
    assert await clips.run(f"127.0.0.1:{unused_tcp_port}", [clip]) == 1
    assert "connection refused" in capsys.readouterr().err
    with pytest.raises(OffhookError, match=r"missing\.wav"):
        await clips.run(url, [clip.with_name("missing.wav")])
