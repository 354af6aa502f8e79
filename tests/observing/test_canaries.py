"""Canaries sent in by phone, Realtime and the speech API reach no log, span or metric."""

import asyncio
import json
import sys

import pytest
from aiohttp import web

from offhook.client.carriers import AsteriskCaller, TelnyxCaller, TwilioCaller
from offhook.core.settings import Settings
from tests.support.realtime_client import Client
from tests.support.standin_chat import StandinChat, calls
from tests.support.standin_speech import StandinSpeech, pcm

pytest.importorskip("opentelemetry.sdk")

SAID, NUMBER, DIGITS = "zebra4417", "+15557770417", "90417286"
KEYS = {
    name: f"{name}-0a1b2c3d4e5f"
    for name in ("api_key", "twilio_auth_token", "telnyx_stream_token", "telnyx_api_key", "llm_key")
}

AGENT = f"""
import offhook

async def put_through(call: offhook.Call, pin: str):
    await call.transfer("{NUMBER}")

def start(call):
    if "fail" in call.metadata:
        raise ValueError(call.metadata)

def end(call):
    raise ValueError(call.metadata, call.history)

app = offhook.App(offhook.ChatAgent(tools=[put_through], filler=""), on_start=start, on_end=end)
"""


def echo(body):
    return web.json_response({"error": f"{KEYS} {body}", "message": NUMBER}, status=500)


def tool_then_failure(body):
    if body["messages"][-1]["role"] == "tool":
        return echo(body)
    return calls("put_through", json.dumps({"pin": DIGITS}))


class Collector(StandinChat):
    """Keeps spans. It is also a carrier's API that refuses everything."""

    paths = ("/v1/traces", "/{any:.*}")

    async def _answer(self, request):
        if request.path != "/v1/traces":
            return echo(await request.text())
        self.requests.append(await request.read())
        return web.Response()


async def by_phone(url, settings, kind):
    async with kind(url, settings, {"from": NUMBER, "note": SAID}) as caller:
        while not caller.location:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.3)
        for digit in DIGITS + "#":
            caller.send({"type": "dtmf", "digit": digit})
        await caller.next("error")


async def by_realtime(url, http, key):
    session = {"type": "realtime", "tracing": {"metadata": {"who": SAID}}}
    made = await http.post(
        f"{url}/v1/realtime/client_secrets?who={SAID}", json={"session": session}, headers=key
    )
    secret = (await made.json())["value"]
    protocols = ["realtime", f"openai-insecure-api-key.{secret}"]
    async with http.ws_connect(f"{url}/v1/realtime", protocols=protocols) as socket:
        client = Client(socket)
        await client.refused(SAID)
        await client.write(SAID)
        await client.send("response.create")
        await client.response()
    refused = await http.get(
        f"{url}/v1/realtime?fail={SAID}",
        headers=key
        | {"Upgrade": "websocket", "Connection": "upgrade", "Sec-WebSocket-Version": "13"}
        | {"Sec-WebSocket-Key": "A" * 22 + "=="},
    )
    assert refused.status == 500 and SAID not in await refused.text()
    return secret


@pytest.mark.parametrize("format", ["text", "json"])
async def test_no_way_in_lets_a_canary_out(tmp_path, http, unused_tcp_port, format):
    (tmp_path / "shop.py").write_text(AGENT)
    async with (
        StandinChat(tool_then_failure) as chat,
        StandinSpeech(lambda body: echo(body) if SAID in str(body) else [pcm(0.1)]) as speech,
        Collector() as collector,
    ):
        other = collector.url.removesuffix("/v1")
        given = KEYS | {"llm_url": chat.url, "tts_url": speech.url, "stt_url": speech.url}
        given |= {"otlp_url": other, "twilio_api_url": other, "telnyx_api_url": other}
        given |= {"port": 0, "audiosocket_port": unused_tcp_port, "log_format": format}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        command = [sys.executable, "-m", "offhook", "serve", f"{tmp_path}/shop.py:app", *flags]
        pipe = asyncio.subprocess.PIPE
        server = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
        reading = asyncio.create_task(server.stderr.read())
        key = {"Authorization": f"Bearer {KEYS['api_key']}"}
        try:
            async with asyncio.timeout(60):
                url = (await server.stdout.readline()).split()[-1].decode()
                for kind in (TwilioCaller, TelnyxCaller, AsteriskCaller):
                    await by_phone(url, Settings(**given), kind)
                forged = await http.post(f"{url}/v1/twilio/voice?a={SAID}", data={"From": NUMBER})
                assert forged.status == 403
                secret = await by_realtime(url, http, key)
                said = await http.post(f"{url}/v1/audio/speech", json={"input": SAID}, headers=key)
                assert said.status == 502
                metrics = await (await http.get(f"{url}/metrics", headers=key)).text()
        finally:
            server.terminate()
            await server.wait()
            log = (await reading).decode()
    spans = b"".join(collector.requests).decode("latin-1")
    for canary in (SAID, NUMBER[1:], DIGITS, secret[-20:], *KEYS.values()):
        assert canary not in log + spans + metrics
    assert log.count("the agent failed: the chat service answered 500") == 4
    assert log.count("the tool put_through failed") == 4 and "put_through" in spans
    assert "Twilio answered 500" in log and "the start hook failed: ValueError" in log
    assert "Error handling request" not in log  # each phone's listener left as its call ended
