"""OpenAI's own clients, and a browser, each in a spoken conversation with the real models."""

import asyncio
import base64
import json

import aiohttp
import numpy as np
import openai
import pytest
from agents import function_tool, set_trace_processors
from agents.realtime import RealtimeAgent, RealtimeRunner
from openai.types.realtime import ClientSecretCreateResponse

import offhook
from offhook.media import files
from offhook.media.pcm import silence, to_pcm16
from offhook.transports import rtc
from tests.support.browser import CHROMIUM, ENERGY, visit  # noqa: F401
from tests.support.light import light_engines
from tests.support.realtime_client import validate
from tests.support.standin_chat import StandinChat, calls, says

QUESTION, INTERRUPTION = "What is the weather in Paris?", "Please stop talking now."
FORECAST = "It is sunny in Paris. " + "The wind is light and the sky is clear. " * 8
WEATHER = {
    "type": "function",
    "name": "weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def forecaster(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return says(FORECAST)
    asked = "weather" in last["content"]
    return calls("weather", '{"city": "Paris"}') if asked else says("Stopped.")


@pytest.fixture
async def chat():
    async with StandinChat(forecaster) as chat:
        yield chat


@pytest.fixture
async def server(serve, chat):
    return await serve(llm_url=chat.url, api_key="k")


@pytest.fixture
def pcm(say):
    async def pcm(text):
        return to_pcm16(np.concatenate([await say(text, 24_000), silence(36_000)]))

    return pcm


def heard_of_the_forecast(chat):
    """Checks the whole conversation, as the chat model last saw it."""
    system, asked, call, result, answer, stop = chat.requests[-1].body["messages"]
    assert system["content"] == "Give forecasts." and "weather in Paris" in asked["content"]
    assert call["tool_calls"][0]["function"]["name"] == "weather" and result["content"] == "Sunny"
    assert "stop talking" in stop["content"].lower()
    assert FORECAST.startswith(answer["content"]) and len(answer["content"]) < len(FORECAST) - 20
    return answer["content"]


async def test_the_openai_sdk(server, chat, pcm):
    async def until(type, **fields):
        async for event in connection:
            raw = validate(event.to_dict())
            assert event.type != "error", event
            if event.type == type and fields.items() <= raw.items():
                return event

    question, interruption = await pcm(QUESTION), await pcm(INTERRUPTION)
    async with (
        openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="k") as client,
        client.realtime.connect(model="gpt-realtime") as connection,
    ):
        session = {"type": "realtime", "instructions": "Give forecasts.", "tools": [WEATHER]}
        await connection.session.update(session=session | {"audio": {"output": {"voice": "marin"}}})
        await connection.input_audio_buffer.append(audio=base64.b64encode(question).decode())
        (call,) = (await until("response.done")).response.output
        output = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
        await connection.conversation.item.create(item=output)
        await connection.response.create()
        item = (await until("response.output_audio_transcript.delta", delta=" wind")).item_id
        await connection.input_audio_buffer.append(
            audio=base64.b64encode(interruption[:48_000]).decode()
        )
        await until("input_audio_buffer.speech_started")
        await connection.conversation.item.truncate(item_id=item, content_index=0, audio_end_ms=700)
        assert (await until("response.done")).response.status == "cancelled"
        await connection.input_audio_buffer.append(
            audio=base64.b64encode(interruption[48_000:]).decode()
        )
        assert (await until("response.done")).response.output[0].content[0].transcript == "Stopped."
    assert heard_of_the_forecast(chat) in ("It is", "It is sunny")


async def test_the_agents_sdk(server, chat, pcm):
    @function_tool
    def weather(city: str) -> str:
        return {"Paris": "Sunny"}[city]

    set_trace_processors([])  # so that it sends no trace anywhere
    agent = RealtimeAgent("Forecaster", instructions="Give forecasts.", tools=[weather])
    where = {"url": server.url.replace("http", "ws") + "/v1/realtime?model=m", "api_key": "k"}
    question, interruption, seen = await pcm(QUESTION), await pcm(INTERRUPTION), []
    async with await RealtimeRunner(agent).run(model_config=where) as session:
        await session.send_audio(question)
        async for event in session:
            assert event.type != "error", event
            seen.append(event.type)
            if event.type == "raw_model_event" and event.data.type == "raw_server_event":
                raw = validate(event.data.data)
                if raw.get("delta") == " wind" and interruption:
                    await session.send_audio(interruption)
                    interruption = None
                if raw.get("transcript") == "Stopped.":
                    break
    assert {"tool_end", "audio", "audio_interrupted"} <= set(seen)
    assert heard_of_the_forecast(chat).startswith("It is sunny")


async def test_the_sdk_makes_a_secret_starts_a_call_with_it_and_hangs_up(server):
    peer, events = rtc.Peer(["127.0.0.1"]), asyncio.Queue()
    peer.addTransceiver("audio")
    peer.createDataChannel("oai-events").on("message", events.put_nowait)
    await peer.setLocalDescription()
    async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="k") as client:
        secret = await client.realtime.client_secrets.create(
            session={"type": "realtime", "instructions": "Hi."}
        )
        ClientSecretCreateResponse.model_validate(secret.to_dict())
        answer = await client.with_options(api_key=secret.value).realtime.calls.create(
            sdp=peer.localDescription.sdp, session={"type": "realtime", "max_output_tokens": 50}
        )
        await peer.setRemoteDescription(type(peer.localDescription)(answer.text, "answer"))
        session = validate(json.loads(await events.get()))["session"]
        assert (session["instructions"], session["max_output_tokens"]) == ("Hi.", 50)
        await client.realtime.calls.hangup(answer.response.headers["Location"].rpartition("/")[2])
    await peer.close()
    assert not server.calls


async def test_tools_are_refused_when_the_chat_model_cannot_call_them(serve):
    (engines := light_engines()).chat.capabilities = offhook.Capabilities(tools=False)
    server = await serve(None, engines)
    body = {"session": {"type": "realtime", "tools": [WEATHER]}}
    async with aiohttp.request("POST", server.url + "/v1/realtime/client_secrets", json=body) as no:
        assert "cannot call tools" in (await no.json())["error"]["message"]


BROWSER_CALL = """async ([url, secret]) => {
  const sounds = new AudioContext();
  const microphone = sounds.createMediaStreamDestination();
  const quiet = new ConstantSourceNode(sounds, { offset: 0 });
  quiet.connect(microphone);
  quiet.start();
  window.speak = async (wav) => {
    const bytes = Uint8Array.from(atob(wav), (letter) => letter.charCodeAt(0));
    const buffer = await sounds.decodeAudioData(bytes.buffer);
    const source = new AudioBufferSourceNode(sounds, { buffer });
    source.connect(microphone);
    source.start();
  };
  const peer = new RTCPeerConnection({ iceServers: [] });
  peer.ontrack = ({ streams }) => Object.assign(new Audio(), { srcObject: streams[0] }).play();
  peer.addTrack(microphone.stream.getTracks()[0]);
  const channel = peer.createDataChannel("oai-events");
  window.send = (event) => channel.send(JSON.stringify(event));
  channel.onmessage = ({ data }) => received(data);
  await peer.setLocalDescription();
  const answer = await fetch(`${url}/v1/realtime/calls`, {
    method: "POST",
    body: peer.localDescription.sdp,
    headers: { Authorization: `Bearer ${secret}`, "Content-Type": "application/sdp" },
  });
  await peer.setRemoteDescription({ type: "answer", sdp: await answer.text() });
}"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
async def test_a_browser_over_webrtc(server, chat, say, visit, tmp_path):  # noqa: F811
    async def until(type, **fields):
        while True:
            event = validate(json.loads(await asyncio.wait_for(events.get(), 60)))
            assert event["type"] not in ("error", "response.output_audio.delta"), event
            if event["type"] == type and fields.items() <= event.items():
                return event

    async def speak(text):
        files.write(tmp_path / "said.wav", await say(text), 16_000)
        await page.evaluate(
            "speak", base64.b64encode((tmp_path / "said.wav").read_bytes()).decode()
        )

    async with openai.AsyncOpenAI(base_url=server.url + "/v1", api_key="k") as client:
        session = {"type": "realtime", "instructions": "Give forecasts.", "tools": [WEATHER]}
        secret = await client.realtime.client_secrets.create(session=session)
    elsewhere = server.url.replace("127.0.0.1", "phone.test") + "/healthz"  # another origin
    page, events = await visit(elsewhere), asyncio.Queue()
    await page.expose_function("received", lambda event: events.put_nowait(event))
    await page.evaluate(BROWSER_CALL, [server.url, secret.value])
    await until("session.created")
    await speak(QUESTION)
    call = await until("response.function_call_arguments.done")
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "Sunny"}
    await page.evaluate("send", {"type": "conversation.item.create", "item": output})
    await page.evaluate("send", {"type": "response.create"})
    await until("output_audio_buffer.started")
    await until("response.output_audio_transcript.delta", delta=" wind")
    await speak(INTERRUPTION)
    await until("output_audio_buffer.cleared")
    await until("conversation.item.truncated")
    await until("response.output_audio_transcript.done", transcript="Stopped.")
    await until("output_audio_buffer.stopped")
    assert heard_of_the_forecast(chat).startswith("It is sunny in Paris. The")
    assert await page.evaluate(ENERGY) > 0

    await page.evaluate("send", {"type": "response.create"})
    await until("output_audio_buffer.started")
    await page.evaluate("send", {"type": "output_audio_buffer.clear"})
    assert (await until("response.done"))["response"]["status"] == "cancelled"
    await until("output_audio_buffer.cleared")
