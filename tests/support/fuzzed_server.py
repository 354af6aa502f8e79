"""A server with every way in switched on, and the requests that reach it."""

import asyncio
import json
import re
import uuid

import aiohttp
import pytest

from offhook.agents.chat import ChatAgent
from offhook.client.webrtc import Caller
from offhook.core.errors import OffhookError
from offhook.core.transcriber import Transcription
from offhook.server.engine_loader import Engines
from offhook.signaling.phone.webhooks import twilio_signature
from offhook.testing.speech import ToneVoice

KEY = "k" * 32
BEARER = {"Authorization": f"Bearer {KEY}"}
_TRANSPORT = f"""c=IN IP4 0.0.0.0
a=ice-ufrag:abcd
a=ice-pwd:{"p" * 24}
a=fingerprint:sha-256 {":".join(["AB"] * 32)}
a=setup:actpass"""
# It has no candidates, so the server has nowhere to send anything.
SDP = f"""v=0
o=- 1 2 IN IP4 127.0.0.1
s=-
t=0 0
a=group:BUNDLE 0 1
m=audio 9 UDP/TLS/RTP/SAVPF 111 9 0 110
{_TRANSPORT}
a=mid:0
a=extmap:1 urn:ietf:params:rtp-hdrext:sdes:mid
a=sendrecv
a=msid:a b
a=rtcp:9 IN IP4 0.0.0.0
a=rtcp-mux
a=rtpmap:111 opus/48000/2
a=rtcp-fb:111 transport-cc
a=fmtp:111 minptime=10;useinbandfec=1
a=rtpmap:9 G722/8000
a=rtpmap:0 PCMU/8000
a=rtpmap:110 telephone-event/48000
a=ssrc:7 cname:c
m=application 9 UDP/DTLS/SCTP webrtc-datachannel
{_TRANSPORT}
a=mid:1
a=sctp-port:5000
a=max-message-size:262144
""".encode()


class Okay:
    async def transcribe(self, audio, options, **_):
        return Transcription("Okay.")

    async def stream(self, messages, tools=()):
        yield "Okay\ud83d."  # half of an emoji, as a service that cuts its text anywhere sends


@pytest.fixture
async def server(serve, tmp_path, unused_tcp_port):
    """With a bystander, who must still be answered at the end."""
    engines = Engines(synthesizer=ToneVoice(), transcriber=Okay(), chat=Okay())
    roomy = {"call_rate": 1e9, "max_calls": 10_000, "idle_prompt": 0, "idle_hangup": 0}
    on = {"audiosocket_port": 0, "realtime_overrides": True, "record_dir": tmp_path}
    on |= {"twilio_auth_token": KEY, "telnyx_stream_token": KEY}
    on |= {"telnyx_api_key": KEY, "telnyx_api_url": f"http://127.0.0.1:{unused_tcp_port}"}
    server = await serve(ChatAgent(), engines, api_key=KEY, **roomy, **on)
    async with Caller(server.url, KEY) as bystander:
        server.bystander = bystander.location.rpartition("/")[2]
        yield server
        bystander.send({"type": "text", "text": "Still there?"})
        async with asyncio.timeout(60):
            while not (await bystander.next("reply"))["text"].startswith("Okay"):
                pass


async def ask(server, http, path, data, kind="application/json", method="POST", headers=BEARER):
    """Raises a refusal, which must be in our own shape. Hangs up any call that it starts."""
    headers = headers | {"Content-Type": kind}
    async with http.request(method, server.url + path, data=data, headers=headers) as response:
        body = await response.read()
    if location := response.headers.get("Location"):
        server.calls[location.rpartition("/")[2]].end("api")
    assert response.status < 500, body
    if response.status >= 400:
        raise OffhookError(repr(json.loads(body)["error"]["message"]))


async def answers(socket, last=None):
    """Until the server closes, or says something that holds `last`."""
    found = []
    async with asyncio.timeout(60):
        async for message in socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                found.append(message.json())
                if last and last in message.data:
                    break
    return found


async def proven(server, http, path):
    """The path and the headers that a socket needs, which for Twilio's is a new ticket."""
    if path == "/v1/twilio/stream":
        voice = f"{server.url}/v1/twilio/voice?n={uuid.uuid4()}"
        answer = await http.post(
            voice, headers={"X-Twilio-Signature": twilio_signature(KEY, voice)}
        )
        path = re.search(r'/v1/twilio/stream/[^"]+', await answer.text())[0]
    signature = twilio_signature(KEY, f"ws{server.url[4:]}{path}")
    return path, BEARER | {"X-Twilio-Signature": signature, "X-Telnyx-Streaming-Auth-Token": KEY}
