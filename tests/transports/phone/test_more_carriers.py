"""Plivo, Vonage and Exotel, as their documentation has them."""
# ruff: noqa: RUF012

import base64
import hashlib
import json
import time
from xml.etree import ElementTree

import aiohttp
import jwt
import pytest
from plivo.utils.signature_v3 import construct_get_url, construct_post_url, get_signature_v3

from tests.support.phone import KEY, agent, until, upgrade

SETTINGS = {"plivo_auth_token": KEY, "vonage_signature_secret": KEY, "exotel_stream_token": KEY}


class Plivo:
    @staticmethod
    def signed(url, key):
        signature = get_signature_v3(key.encode(), url.decode(), "7").decode()
        return {"X-Plivo-Signature-V3": f"old,{signature}", "X-Plivo-Signature-V3-Nonce": "7"}

    async def announce(self, http, base, key=KEY):
        url, form = f"{base}/v1/plivo/voice?shop=so+ho&a=1", {"From": "15550100", "CallUUID": "C1"}
        response = await http.post(
            url, data=form, headers=self.signed(construct_post_url(url, form), key)
        )
        if response.ok:
            stream = ElementTree.fromstring(await response.text()).find("Stream")
            assert stream.get("bidirectional") == "true" and "mulaw" in stream.get("contentType")
            return stream.text, self.signed(construct_get_url(stream.text, {}), key)
        return f"{base}/v1/plivo/stream", {}

    audio = {"encoding": "audio/x-mulaw", "sampleRate": 8000}
    start = {"event": "start", "start": {"callId": "C1", "streamId": "S", "mediaFormat": audio}}
    sound = {"event": "media", "media": {"payload": base64.b64encode(b"\xff" * 160).decode()}}

    def key(self, digit):
        return {"event": "dtmf", "dtmf": {"digit": digit}}

    def take(self, data):
        match json.loads(data):
            case {
                "event": "playAudio",
                "media": {"contentType": "audio/x-mulaw", "sampleRate": 8000},
            }:
                return "audio", None
            case {"event": "checkpoint", "streamId": "S", "name": name}:
                return "mark", {"event": "playedStream", "name": name}
            case {"event": "clearAudio", "streamId": "S"}:
                return "clear", {"event": "clearedAudio"}


class Vonage:
    async def announce(self, http, base, key=KEY):
        body = json.dumps({"from": "15550100", "to": "1", "uuid": "C1"})
        claims = {
            "iat": int(time.time()),
            "jti": "j",
            "payload_hash": hashlib.sha256(body.encode()).hexdigest(),
        }
        proof = {"Authorization": f"Bearer {jwt.encode(claims, key)}"}
        response = await http.post(f"{base}/v1/vonage/voice?shop=so+ho", data=body, headers=proof)
        return (await response.json())[0]["endpoint"][0][
            "uri"
        ] if response.ok else f"{base}/v1/vonage/stream", {}

    start = {"event": "websocket:connected", "content-type": "audio/l16;rate=16000"}
    sound = bytes(640)

    def key(self, digit):
        return {"event": "websocket:dtmf", "digit": digit, "duration": 260}

    def take(self, data):
        match data if isinstance(data, bytes) else json.loads(data):
            case bytes() if len(data) == 640:
                return "audio", None
            case {"action": "notify", "payload": dict(payload)}:
                return "mark", {"event": "websocket:notify", "payload": payload}
            case {"action": "clear"}:
                return "clear", {"event": "websocket:cleared"}


class Exotel:
    async def announce(self, http, base, key=KEY):
        login = base64.b64encode(f"exotel:{key}".encode()).decode()
        return f"{base}/v1/exotel/stream", {"Authorization": f"Basic {login}"}

    call = {"call_sid": "C1", "from": "15550100", "custom_parameters": {"shop": "so ho"}}
    audio = {"encoding": "base64", "sample_rate": "8000", "bit_rate": "128kbps"}
    start = {"event": "start", "stream_sid": "S", "start": call | {"media_format": audio}}
    sound = {"event": "media", "media": {"payload": base64.b64encode(bytes(320)).decode()}}
    key = Plivo.key

    def take(self, data):
        match event := json.loads(data):
            case {"event": "media", "stream_sid": "S", "media": {"payload": payload}}:
                size = len(base64.b64decode(payload))
                assert 3200 <= size <= 100_000 and size % 320 == 0
                return "audio", None
            case {"event": "mark" | "clear", "stream_sid": "S"}:
                return event["event"], event if "mark" in event else None


@pytest.mark.parametrize(
    "carrier", [Plivo(), Vonage(), Exotel()], ids=lambda each: type(each).__name__
)
async def test_a_call_with_keys_marks_and_a_barge_in(light, http, carrier, caplog):
    server = await light(agent, **SETTINGS)
    assert await upgrade(http, *await carrier.announce(http, server.url, "w" * 32)) == 403
    url, headers = await carrier.announce(http, server.url)
    async with http.ws_connect(url, headers=headers) as socket:

        async def send(*messages):
            for each in filter(None, messages):
                await (socket.send_bytes if isinstance(each, bytes) else socket.send_json)(each)

        async def follow(done):
            while not done():
                message = await socket.receive(timeout=30)
                assert message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY)
                kind, answer = carrier.take(message.data)
                kinds.append(kind)
                await send(answer)

        kinds = []
        await send(carrier.start, carrier.sound, *map(carrier.key, "1#"))
        await until(lambda: server.calls)
        (session,) = server.calls.values()
        await follow(lambda: kinds.count("mark") > 4)
        await send(*map(carrier.key, "4*2#"))
        await follow(lambda: "clear" in kinds and "audio" in kinds[kinds.index("clear") :])
        if isinstance(carrier, Exotel):
            await send({"event": "stop"})
    await session.finished.wait()
    call = session.call
    assert {"from": "15550100", "call_id": "C1", "shop": "so ho"}.items() <= call.metadata.items()
    assert (
        call.history[1]["content"].startswith("One") and "twelve" not in call.history[1]["content"]
    )
    assert call.end_reason == "caller" and "ignored" not in caplog.text
    if not isinstance(carrier, Exotel):  # a copy of the webhook, or of the ticket, opens nothing
        assert await upgrade(http, url, headers) == 403
        assert await upgrade(http, (await carrier.announce(http, server.url))[0]) == 403
