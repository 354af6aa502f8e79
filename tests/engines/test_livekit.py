"""LiveKit Agents' real plugins, through our adapters, against stand-ins for their vendors."""

import asyncio
import json
import logging
from contextlib import AsyncExitStack, aclosing

import numpy as np
import pytest

import offhook
from offhook.core.errors import BackendError, OffhookError
from offhook.core.recogniser import RecogniserOptions
from offhook.core.settings import Settings
from offhook.core.synthesizer import VoiceOptions
from offhook.engines import registry
from offhook.engines import vendors as known
from offhook.engines.spec import engine_spec
from offhook.testing import (
    Conversation,
    check_chat_model,
    check_recogniser,
    check_synthesizer,
    check_transcriber,
)
from tests.support.standin_chat import StandinChat, calls, says
from tests.support.standin_speech import StandinSpeech, clauses, pcm, seconds_of, spoken, tone
from tests.support.standin_vendors import KEY, WORD, vendors  # noqa: F401

pytest.importorskip("livekit.agents")
SECOND = tone(1, 16000)
ADDRESSES = {
    "livekit/deepgram:nova-3": "/v1/listen",
    "deepgram:flux-general-en": "/v2/listen",
    "assemblyai": "",
    "assemblyai:universal-streaming-english": "",
    "cartesia:sonic-3": "",
    "elevenlabs:eleven_flash_v2_5": "/v1",
    "anthropic:claude-haiku-4-5": "",
    "gemini:gemini-3.8-flash": "",
}
RECOGNISERS, VOICES, CHATS = (list(ADDRESSES)[part] for part in np.s_[:4, 4:6, 6:])
KINDS = (
    dict.fromkeys(RECOGNISERS, "stt") | dict.fromkeys(VOICES, "tts") | dict.fromkeys(CHATS, "llm")
)


@pytest.fixture
async def engine(vendors, workers):  # noqa: F811
    async with AsyncExitStack() as stack:

        async def engine(name, key=KEY, kind=None, url=None, **settings):
            kind = kind or KINDS[name]
            url = url or vendors.url + ADDRESSES[name]
            given = {kind: name, f"{kind}_url": url, f"{kind}_key": key, **settings}
            made = await registry.create(engine_spec(Settings(**given), kind), workers)
            stack.push_async_callback(made.aclose)
            return made

        engine.vendors = vendors
        yield engine


def speak(stream, audio, speech=True):
    for frame in audio.reshape(-1, 320):
        stream.push(frame, speech)


@pytest.mark.parametrize("name", RECOGNISERS)
async def test_a_recogniser_conforms(engine, name):
    await check_recogniser(await engine(name), SECOND, "hello")


@pytest.mark.parametrize("name", VOICES)
async def test_a_voice_conforms_and_keeps_its_word_times(engine, name):
    await check_synthesizer(voice := await engine(name))
    deltas = await spoken(voice, "A considerably longer one.")
    starts = [word.at for delta in deltas for word in delta.words]
    assert starts == pytest.approx([0, WORD, 2 * WORD, 3 * WORD], abs=0.01)
    assert seconds_of(deltas) == pytest.approx(4 * WORD, abs=0.02)
    deltas = await spoken(voice, "One two six ten red tan sky sea.")  # ElevenLabs' times restart
    starts = [word.at for delta in deltas for word in delta.words]
    assert starts == pytest.approx([n * WORD for n in range(8)], abs=WORD * 0.6)


@pytest.mark.parametrize("name", CHATS)
async def test_a_chat_model_conforms(engine, name):
    await check_chat_model(await engine(name))


async def test_openais_plugin_conforms(engine):
    def answer(body):
        steps = calls("get_time") if body.get("tool_choice") == "required" else says("Noon.")
        return [step | {"id": "1"} if isinstance(step, dict) else step for step in steps]

    def script(body):
        return (
            [pcm()]
            if "input" in body
            else [({"Content-Type": "application/json"},), b'{"text": "hello"}']
        )

    async with StandinChat(answer) as chat, StandinSpeech(script) as speech:
        await check_chat_model(await engine("livekit/openai:gpt-4.1", kind="llm", url=chat.url))
        await check_synthesizer(await engine("livekit/openai:tts-1", kind="tts", url=speech.url))
        heard = await engine("livekit/openai:whisper-1", kind="stt", url=speech.url)
        await check_transcriber(heard, SECOND, "hello")


@pytest.mark.parametrize("name", ADDRESSES)
async def test_a_wrong_key_fails_the_check_and_is_not_shown(engine, name):
    with pytest.raises(BackendError, match="answered 401") as raised:
        await (await engine(name, key="wrong-key-2")).check()
    assert "wrong-key-2" not in str(raised.value)


async def test_a_vendors_key_goes_only_to_its_own_address(engine, monkeypatch):
    monkeypatch.setenv("CARTESIA_API_KEY", KEY)
    with pytest.raises(BackendError, match="answered 401"):
        await (await engine("cartesia:sonic-3", key=None)).check()


async def test_a_missing_key_or_plugin_is_named(workers, monkeypatch):
    for variable in known.key_variables("elevenlabs"):
        monkeypatch.delenv(variable, raising=False)
    for name, advice in {
        "elevenlabs": "needs its key in ELEVENLABS_API_KEY",
        "rime:arcana": r"run pip install 'livekit-plugins-rime~=1\.8\.9'",
        "anthropic": "the plugin anthropic has no voice",
        "cartesa": "unknown provider",
    }.items():
        with pytest.raises(OffhookError, match=advice):
            await registry.create(engine_spec(Settings(tts=name), "tts"), workers)


@pytest.mark.parametrize("name", [*VOICES, *CHATS])
async def test_a_cancel_reaches_the_vendor(engine, name):
    made, engine.vendors.hang = await engine(name), True
    asked = (clauses("Two words."), VoiceOptions()) if name in VOICES else ([], ())
    async with aclosing(made.stream(*asked)) as stream:
        await anext(stream)
    await asyncio.wait_for(engine.vendors.left.wait(), 30)


@pytest.mark.parametrize("name", [*VOICES, *CHATS])
async def test_a_stall_is_an_error(engine, name):
    made, engine.vendors.hang = await engine(name, stall_timeout=0.2), True
    asked = (clauses("Two words."), VoiceOptions()) if name in VOICES else ([], ())
    with pytest.raises(BackendError, match="stalled"):
        _ = [item async for item in made.stream(*asked)]


@pytest.mark.parametrize("name", VOICES)
async def test_many_calls_keep_their_own_voices(engine, name):
    voice = await engine(name)
    await asyncio.gather(*(spoken(voice, f"Call v{n % 2}.", voice=f"v{n % 2}") for n in range(14)))
    said = [r for r in engine.vendors.requests if "Call" in r.get("transcript", r.get("text", ""))]
    assert len(said) == 14 and all(json.dumps(r).count("v0") in (0, 2) for r in said)


@pytest.mark.parametrize("name", VOICES)
async def test_a_socket_is_used_again_and_replaced_once_the_vendor_has_closed_it(engine, name):
    voice, sockets = await engine(name), engine.vendors.sockets
    for _ in range(4):
        await spoken(voice, "Hello.")
    assert len(sockets) <= 2
    await asyncio.gather(*(socket.close() for socket in sockets))
    assert seconds_of(await spoken(voice, "Hello.")) == pytest.approx(WORD, abs=0.02)


async def test_only_a_model_that_judges_turns_ends_one(engine):
    async def kinds(name):
        seen = []
        async with (await engine(name)).open(RecogniserOptions()) as stream:
            speak(stream, SECOND)
            speak(stream, SECOND * 0, speech=False)
            speak(stream, SECOND)
            async for each in stream:
                seen.append(each.kind)
                if each.text == "hello hello":
                    return seen

    assert "end_of_turn" in await kinds("deepgram:flux-general-en")
    assert set(await kinds("livekit/deepgram:nova-3")) == {"partial"}


async def test_hints_and_a_language_open_a_new_socket_between_turns(engine):
    options, queries = RecogniserOptions(hints=["latte"]), engine.vendors.requests
    async with (await engine("livekit/deepgram:nova-3")).open(options) as stream:
        transcripts = aiter(stream)
        for mark in (1, 2):
            speak(stream, SECOND)
            options.language = "es"
            speak(stream, SECOND * 0, speech=False)
            stream.flush(mark)
            assert await anext(t.text async for t in transcripts if t.mark == mark) == "hello"
            stream.reset()
    assert [(q["language"], q["keyterm"]) for q in queries] == [("en", "latte"), ("es", "latte")]


@pytest.mark.parametrize("name", CHATS)
async def test_a_call_with_a_greeting_a_tool_and_a_hand_off(engine, name):
    def price(call: offhook.Call, drink: str) -> str:
        """The price of a drink."""
        return "$4"

    engine.vendors.replies = [["One moment.", ("price", {"drink": "tea"})], ["Four dollars."]]
    agent = offhook.ChatAgent(tools=[price])
    async with Conversation(agent, chat=await engine(name), greeting="Hello.") as caller:
        caller.call.turns = offhook.TurnOptions(speculate=False)
        assert await caller.say("A tea?") == "One moment. Four dollars."
        caller.assert_called("price", drink="tea")
        caller.call.agent = offhook.ChatAgent()
        assert await caller.say("Pardon?") == "Four dollars."
    [used] = (used for label, used in caller.call.usage.engines.items() if label.startswith("llm"))
    assert (used.requests, used.prompt_tokens, used.completion_tokens) == (3, 27, 4)


async def test_a_plugins_object_serves_as_it_is(vendors, serve, http):  # noqa: F811
    from livekit.plugins import anthropic, cartesia

    from offhook.server.engine_loader import Engines
    from offhook.testing.speech import ToldRecogniser

    voice = cartesia.TTS(api_key=KEY, base_url=vendors.url, voice="mine")
    server = await serve(None, Engines(voice, recogniser=ToldRecogniser(), chat=object()))
    async with http.post(f"{server.url}/v1/audio/speech", json={"input": "Hi."}) as response:
        assert response.status == 200 and vendors.requests[0]["voice"]["id"] == "mine"
    await voice.aclose()
    agent = offhook.ChatAgent(model=anthropic.LLM(api_key=KEY, base_url=vendors.url))
    async with Conversation(agent) as caller:
        assert await caller.type("The time?") == "It is noon."


async def test_a_plugins_log_holds_nothing_that_was_said(caplog):
    from offhook.observing import logs

    with logs.redacting(Settings()):
        logging.getLogger("livekit.agents").warning("no audio frames for text: my card is 4111")
    assert "4111" not in caplog.text and "livekit.agents" in caplog.text
